"""Time 1,000 texts of mixed lengths through Laminar's server and through sentence-transformers, in turns.

    pip install sentence-transformers
    python scripts/bench_embed.py target/release/laminar [--model MODEL] [--threads N]

Laminar's times include HTTP and JSON. Neither side's include loading.
"""

import argparse
import json
import random
import subprocess
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import torch
from sentence_transformers import SentenceTransformer

ROOT = Path(__file__).resolve().parent.parent
TEXTS, ROUNDS = 1000, 5


def mixed_texts() -> list[str]:
    """Stretches of a licence, of 4 to 200 words. Each doubling of the length is as likely as the next."""
    words = (ROOT / "LICENSE-APACHE").read_text(encoding="utf-8").split()
    draw = random.Random(0)
    spans = [(draw.randrange(len(words) - 200), round(4 * 50 ** draw.random())) for _ in range(TEXTS)]
    return [" ".join(words[start:start + length]) for start, length in spans]


def serve(stack: ExitStack, command: list[str], texts: list[str]) -> Callable[[], object]:
    server = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
    stack.callback(server.terminate)
    assert server.stderr
    url = next(line.split()[-1] for line in server.stderr if line.startswith("listening on"))
    body = json.dumps({"input": texts, "truncate": True, "encoding_format": "base64"}).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return lambda: json.load(opener.open(f"{url}/embeddings", body))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("laminar")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    texts = mixed_texts()
    peer = SentenceTransformer(args.model, device="cpu")
    command = [args.laminar, "serve", args.model, "--port", "0", "--log", "off", "--device", "cpu"]
    command += ["--threads", str(args.threads)]

    with ExitStack() as stack:
        engines: dict[str, Callable[[], object]] = {
            "sentence-transformers, f32": lambda: peer.encode(texts),
            "Laminar, f32": serve(stack, command, texts),
            "Laminar, Q8_0": serve(stack, [*command, "--quant", "q8_0"], texts),
        }
        rates: dict[str, list[float]] = {name: [] for name in engines}
        for _ in range(ROUNDS):
            for name, embed in engines.items():
                start = time.perf_counter()
                embed()
                rates[name].append(TEXTS / (time.perf_counter() - start))
    for name, own in rates.items():
        ratios = [a / b for a, b in zip(own, rates["sentence-transformers, f32"], strict=True)]
        print(f"| {name} | {median(own):.0f} | {median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f}) |")


if __name__ == "__main__":
    main()
