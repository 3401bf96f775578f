"""Writes tests/fixtures/blocks.gguf: random blocks of each format, beside what ggml decodes them to.

    python make_blocks.py PATH/libggml-base.so
"""

import ctypes
import sys
from pathlib import Path

import gguf
import numpy as np

FORMATS = [
    "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "MXFP4",
    "IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "TQ1_0", "TQ2_0",
    "Q1_0", "Q2_0", "NVFP4", "Q8_K",
]
ROWS, COLS = 4, 256


def decode(ggml: ctypes.CDLL, name: str, blocks: np.ndarray) -> np.ndarray:
    # The functions' names keep only the K of the K-quants in capitals.
    function = getattr(ggml, "dequantize_row_" + name.lower().replace("_k", "_K"))
    values = np.zeros((ROWS, COLS), dtype=np.float32)
    function(ctypes.c_void_p(blocks.ctypes.data), ctypes.c_void_p(values.ctypes.data), ctypes.c_int64(values.size))
    return values


def main() -> None:
    ggml = ctypes.CDLL(sys.argv[1])
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(Path(__file__).parent.parent / "tests/fixtures/blocks.gguf", "blocks")
    for name in FORMATS:
        kind = gguf.GGMLQuantizationType[name]
        shape = gguf.quant_shape_to_byte_shape((ROWS, COLS), kind)
        while True:
            blocks = random.integers(256, size=shape, dtype=np.uint8)
            values = decode(ggml, name, blocks)
            # Random bits now and then make a scale that is infinite or no number.
            if np.isfinite(values).all():
                break
        writer.add_tensor(name, blocks, raw_dtype=kind)
        writer.add_tensor(f"{name}.values", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
