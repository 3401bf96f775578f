"""Writes tests/fixtures/blocks.gguf: random blocks of each format, beside what the `gguf` package decodes them to."""

from pathlib import Path

import gguf
import numpy as np

FORMATS = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "MXFP4"]
ROWS, COLS = 4, 256


def main() -> None:
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(Path(__file__).parent.parent / "tests/fixtures/blocks.gguf", "blocks")
    for name in FORMATS:
        kind = gguf.GGMLQuantizationType[name]
        shape = gguf.quant_shape_to_byte_shape((ROWS, COLS), kind)
        while True:
            blocks = random.integers(256, size=shape, dtype=np.uint8)
            with np.errstate(all="ignore"):
                values = gguf.dequantize(blocks, kind)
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
