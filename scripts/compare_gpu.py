"""Time Laminar on a GPU beside llama.cpp's Vulkan or Metal build, and print a table.

    python scripts/compare_gpu.py --llama-bench PATH A.gguf B.gguf

Both read the same file, with all its layers on the GPU, in alternating runs. A ratio is Laminar's speed over
llama.cpp's, as the median over the pairs. It fails if any is under 1. It needs only Python, on any system.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any


def output_of(*command: object) -> Any:
    done = subprocess.run([str(word) for word in command], capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout)


def laminar(args: argparse.Namespace, file: Path) -> tuple[str, list[float]]:
    """What it ran on, and its tokens a second in prefill and in decode."""
    sizes = ["--prompt", args.prompt, "--generate", args.generate, "--repeat", 3]
    figures = output_of(args.laminar, "bench", file, "--device", "wgpu", "--json", *sizes)
    return figures["device"], [figures["prompt_tokens_per_s"], figures["generate_tokens_per_s"]]


def llama_cpp(args: argparse.Namespace, file: Path) -> tuple[str, list[float]]:
    sizes = ["-p", args.prompt, "-n", args.generate, "-r", 3]
    prefill, decode = output_of(args.llama_bench, "-m", file, "-ngl", 999, "-o", "json", *sizes)
    return f"{prefill['gpu_info'] or 'no GPU'} by {prefill['backends']}", [prefill["avg_ts"], decode["avg_ts"]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+", metavar="GGUF")
    parser.add_argument("--llama-bench", required=True, metavar="PATH")
    parser.add_argument("--laminar", default="laminar", metavar="PATH")
    for name, default in [("--prompt", 512), ("--generate", 64), ("--pairs", 3)]:
        parser.add_argument(name, type=int, default=default, metavar="N", help=f"default: {default}")
    args = parser.parse_args()

    print("| File | Prefill, tokens/s | Ratio | Decode, tokens/s | Ratio |\n|---|---|---|---|---|")
    devices, least = {}, float("inf")
    for file in args.files:
        runs: dict[str, list[list[float]]] = {"laminar": [], "llama_cpp": []}
        for pair in range(args.pairs):
            for engine in [llama_cpp, laminar] if pair % 2 else [laminar, llama_cpp]:
                devices[engine.__name__], speeds = engine(args, file)
                runs[engine.__name__].append(speeds)
        cells = []
        for phase in range(2):
            ours, theirs = ([speeds[phase] for speeds in of_engine] for of_engine in runs.values())
            ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
            least = min(least, median(ratios))
            spread = f"({min(ratios):.2f}-{max(ratios):.2f})"
            cells += [f"{median(ours):.1f} / {median(theirs):.1f}", f"**{median(ratios):.2f}** {spread}"]
        print(f"| {file.stem} | {' | '.join(cells)} |", flush=True)
    print(f"\nLaminar ran on {devices['laminar']}, and llama.cpp on {devices['llama_cpp']}.")
    return 0 if least >= 1 else 1


if __name__ == "__main__":
    sys.exit(main())
