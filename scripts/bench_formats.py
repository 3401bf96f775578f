"""Time each block format beside llama.cpp, on a Llama of 0.8 billion random weights that are all in that format.

    pip install gguf numpy
    python bench_formats.py LLAMA_CPP/build/bin [--laminar PATH] [--only FORMAT ...]

llama.cpp's folder must hold `llama-bench` and `libggml-base.so`, which quantises the weights.
"""

import argparse
import ctypes
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np

FORMATS = [
    "Q4_0", "NVFP4", "IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S",
    "Q2_0", "TQ2_0", "TQ1_0", "Q1_0",
]
WIDTH, INNER, LAYERS, HEADS, VOCAB = 2048, 8192, 12, 32, 1024
PROMPT, GENERATE, ROUNDS = 128, 16, 3


def random_blocks(ggml: ctypes.CDLL, kind: gguf.GGMLQuantizationType) -> np.ndarray:
    """Blocks for a few rows, which every matrix repeats."""
    weights = np.random.default_rng(0).normal(0, WIDTH**-0.5, (64, WIDTH)).astype(np.float32)
    importance = np.ones(WIDTH, dtype=np.float32)
    blocks = np.zeros(gguf.quant_shape_to_byte_shape(weights.shape, kind), dtype=np.uint8)
    source, target, weighting = (ctypes.c_void_p(array.ctypes.data) for array in (weights, blocks, importance))
    ggml.ggml_quantize_chunk(int(kind), source, target, *map(ctypes.c_int64, (0, *weights.shape)), weighting)
    return blocks


def write_model(path: Path, kind: gguf.GGMLQuantizationType, blocks: np.ndarray) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(LAYERS)
    writer.add_context_length(512)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(INNER)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(VOCAB)
    writer.add_tokenizer_model("none")
    in_layer = {f"attn_{part}": (WIDTH, WIDTH) for part in ("q", "k", "v", "output")}
    in_layer |= {"ffn_gate": (INNER, WIDTH), "ffn_up": (INNER, WIDTH), "ffn_down": (WIDTH, INNER)}
    matrices = {f"blk.{layer}.{name}": shape for layer in range(LAYERS) for name, shape in in_layer.items()}
    for name, shape in (matrices | {"token_embd": (VOCAB, WIDTH)}).items():
        repeated = np.resize(blocks, gguf.quant_shape_to_byte_shape(shape, kind))
        writer.add_tensor(f"{name}.weight", repeated, raw_dtype=kind)
    for name in ["output_norm", *(f"blk.{layer}.{part}_norm" for layer in range(LAYERS) for part in ("attn", "ffn"))]:
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, dtype=np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def report(*command: object) -> Any:
    return json.loads(subprocess.run([str(word) for word in command], check=True, capture_output=True).stdout)


def one_round(args: argparse.Namespace, model: Path) -> list[float]:
    """Laminar's GB/s in decode, each engine's tokens/s in decode, and Laminar's in prefill."""
    ours = report(args.laminar, "bench", model, "--prompt", PROMPT, "--generate", GENERATE, "--repeat", 1,
                  "--threads", args.threads, "--json", *(["--isa", args.isa] if args.isa else []))
    [theirs] = report(args.llama_cpp / "llama-bench", "-m", model, "-p", 0, "-n", GENERATE, "-r", 1,
                      "-t", args.threads, "-o", "json")
    gigabytes = ours["generate_bytes_per_s"] / 1e9
    return [gigabytes, ours["generate_tokens_per_s"], theirs["avg_ts"], ours["prompt_tokens_per_s"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path)
    parser.add_argument("--laminar", default="target/release/laminar")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--isa")
    parser.add_argument("--only", nargs="*", default=FORMATS)
    args = parser.parse_args()
    ggml = ctypes.CDLL(str(args.llama_cpp / "libggml-base.so"))
    print("| Format | Decode, GB/s | Decode, tokens/s | Ratio | Prefill, tokens/s |\n|---|---|---|---|---|")
    for name in args.only:
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder) / "model.gguf"
            kind = gguf.GGMLQuantizationType[name]
            write_model(model, kind, random_blocks(ggml, kind))
            rounds = [one_round(args, model) for _ in range(ROUNDS)]
        rate, ours, theirs, prefill = map(statistics.median, zip(*rounds, strict=True))
        ratio = statistics.median(figures[1] / figures[2] for figures in rounds)
        print(f"| {name} | {rate:.1f} | {ours:.1f} / {theirs:.1f} | **{ratio:.2f}** | {prefill:.0f} |", flush=True)


if __name__ == "__main__":
    main()
