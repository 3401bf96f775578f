"""Check Laminar on a real GPU: run its tests there, then time generation against the memory's speed and PyTorch.

    python check_gpu.py --laminar target/release/laminar --tests TEST...

It needs PyTorch with CUDA, but no network and no cargo, and stops after five minutes. Build beforehand, anywhere:

    cargo build --release
    cargo test --release --no-run -p laminar -p laminar-cuda --message-format json |
        jq -r 'select(.profile.test) | .executable // empty'

The second command prints the paths for --tests; keep their file names. The exit status is 1 if a test fails or a
figure cannot be measured. A missed target is reported, and is no failure.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu

ROOT = Path(__file__).resolve().parent.parent
FILTERS = ["golden::", "invariance::", "tentative::", "rounding::", "formats::", "prefixes::", "gpu::"]
# The share of the memory's bandwidth that generation should reach.
TARGETS = {"Llama-3.1-8B": 0.80, "Llama-3.2-1B": 0.70}
LAUNCHES = ["graph", "single"]
PROMPT, GENERATE = 512, 128
# Seconds from the start by which the tests, and then Laminar's timings, must end. The rest is PyTorch's.
TESTS_END, TIMINGS_END = 150, 275
START = time.monotonic()


def run(command: list[object], end: float, **env: str) -> str | None:
    """A command's output, or None after saying why it failed."""
    words, left = [str(word) for word in command], max(START + end - time.monotonic(), 0.0)
    try:
        done = subprocess.run(words, env=os.environ | env, capture_output=True, text=True, timeout=left, check=False)
    except subprocess.TimeoutExpired as error:
        print(f"{(error.stdout or b'').decode(errors='replace')[-2000:]}\n{' '.join(words)} ran out of time")
        return None
    except OSError as error:
        print(f"cannot run {words[0]}: {error.strerror}")
        return None
    if done.returncode:
        print(f"{done.stdout[-6000:]}{done.stderr[-2000:]}\n{' '.join(words)} exited with {done.returncode}")
        return None
    return done.stdout


def tests_pass(binaries: list[Path]) -> bool:
    failed, total = False, 0
    for binary in binaries:
        command: list[object] = [binary.resolve(), *FILTERS * binary.name.startswith("it-")]
        output = run(command, TESTS_END, LAMINAR_DEVICES="cuda", LAMINAR_FIXTURES=str(ROOT / "tests/fixtures"))
        passed = sum(int(count) for count in re.findall(r"test result: ok\. (\d+) passed", output or ""))
        print(f"{binary.name}: {'FAILED' if output is None else f'{passed} passed'}")
        failed, total = failed or output is None, total + passed
    if not failed and not total:
        print("no test ran")
    return not failed and total > 0


def bench(laminar: Path, config: Path, launch: str) -> dict[str, float] | None:
    command: list[object] = [laminar.resolve(), "bench", config, "--random-weights", "--device", "cuda"]
    output = run([*command, "--launch", launch, "--prompt", PROMPT, "--generate", GENERATE, "--json"], TIMINGS_END)
    return None if output is None else dict(json.loads(output))


def seconds(work: Callable[[], object], times: int) -> float:
    """The seconds of one call, as the median of five rounds after a first."""
    rounds = []
    for _ in range(6):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(times):
            work()
        torch.cuda.synchronize()
        rounds.append((time.perf_counter() - start) / times)
    return median(rounds[1:])


def bandwidth() -> float:
    """Bytes read plus bytes written, each second, by a copy that is far larger than any cache."""
    source = torch.rand(1 << 29, device="cuda")
    target = torch.empty_like(source)
    return 2 * int(source.nbytes) / seconds(lambda: target.copy_(source), 10)


class Decoder:
    """A Llama with random bf16 weights, for one sequence of up to `length` tokens."""

    def __init__(self, config: dict[str, Any], length: int, device: str) -> None:
        def matrix(rows: int, cols: int) -> Any:
            return torch.randn(rows, cols, dtype=torch.bfloat16, device=device).mul_(cols**-0.5)

        width, inner, vocabulary = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
        self.heads, self.key_heads = config["num_attention_heads"], config["num_key_value_heads"]
        size = config.get("head_dim", width // self.heads)
        self.size, self.gain = size, torch.ones(width, dtype=torch.bfloat16, device=device)
        self.embedding = matrix(vocabulary, width)
        self.head = self.embedding if config.get("tie_word_embeddings") else matrix(vocabulary, width)
        qkv = (self.heads + 2 * self.key_heads) * size
        shapes = [(qkv, width), (width, self.heads * size), (2 * inner, width), (width, inner)]
        self.layers = [[matrix(*shape) for shape in shapes] for _ in range(config["num_hidden_layers"])]
        self.cache = self.gain.new_zeros(len(self.layers), 2, 1, self.key_heads, length, size)
        rates = 10000.0 ** (-torch.arange(0, size, 2, device=device) / size)
        angles = torch.arange(length, device=device)[:, None] * rates
        self.cos = angles.cos().repeat(1, 2).bfloat16()
        self.sin = torch.cat([-angles.sin(), angles.sin()], 1).bfloat16()

    def step(self, token: Any, position: int) -> Any:
        """The logits after `token`, a tensor of one id."""
        x, turned = self.embedding[token], self.heads + self.key_heads
        for (qkv, out, gate_up, down), (keys, values) in zip(self.layers, self.cache, strict=True):
            heads = linear(self.norm(x), qkv).view(-1, self.size)
            qk = heads[:turned] * self.cos[position] + heads[:turned].roll(self.size // 2, 1) * self.sin[position]
            keys[0, :, position], values[0, :, position] = qk[self.heads :], heads[turned:]
            # The queries that share a key head are its rows, so no key is repeated.
            queries = qk[: self.heads].view(1, self.key_heads, -1, self.size)
            mixed = scaled_dot_product_attention(queries, keys[:, :, : position + 1], values[:, :, : position + 1])
            x = x + linear(mixed.reshape(1, -1), out)
            gate, up = linear(self.norm(x), gate_up).chunk(2, 1)
            x = x + linear(silu(gate) * up, down)
        return linear(self.norm(x), self.head)

    def norm(self, x: Any) -> Any:
        return rms_norm(x, self.gain.shape, self.gain, 1e-6)


def torch_speed(config: Path) -> float:
    """Tokens each second of a step that is replayed as a CUDA graph, at the mean position of Laminar's timing."""
    decoder = Decoder(json.loads(config.read_text()), GENERATE, "cuda")
    token, graph = torch.zeros(1, dtype=torch.long, device="cuda"), torch.cuda.CUDAGraph()

    def step() -> None:
        token.copy_(decoder.step(token, GENERATE // 2).argmax(1))

    # Libraries set themselves up in the first calls, which a graph cannot record.
    seconds(step, 1)
    with torch.cuda.graph(graph):
        step()
    return 1 / seconds(graph.replay, 32)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--laminar", type=Path, required=True, metavar="BINARY", help="the laminar program")
    parser.add_argument("--tests", type=Path, nargs="+", required=True, metavar="BINARY", help="test executables")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device")
    passed = tests_pass(args.tests)
    configs = {model: ROOT / f"tests/shapes/{model}.json" for model in TARGETS}
    # Laminar goes first, so that PyTorch holds none of the card's memory.
    runs = {model: {launch: bench(args.laminar, configs[model], launch) for launch in LAUNCHES} for model in TARGETS}
    peak, verdicts = bandwidth(), []
    print(f"\n{torch.cuda.get_device_name()}: a copy moves {peak / 1e9:.0f} GB/s\n")
    print("| Model | Launch | Prompt tokens/s | Tokens/s | Of bandwidth | Target | PyTorch tokens/s | Ratio |")
    print("|---|---|---|---|---|---|---|---|")
    for model, target in TARGETS.items():
        torch.cuda.empty_cache()
        peer, shares = torch_speed(configs[model]), {}
        for launch, figures in runs[model].items():
            if figures is None:
                passed = False
                print(f"| {model} | {launch} | | failed | | {target:.0%} | {peer:.1f} | |")
                continue
            speed, shares[launch] = figures["generate_tokens_per_s"], figures["generate_bytes_per_s"] / peak
            ours = f"{figures['prompt_tokens_per_s']:.0f} | {speed:.1f} | {shares[launch]:.1%}"
            print(f"| {model} | {launch} | {ours} | {target:.0%} | {peer:.1f} | {speed / peer:.2f} |")
        reached = [launch for launch, share in shares.items() if share >= target]
        verdict = f"met with {' and '.join(reached)}" if reached else "missed" if shares else "not measured"
        verdicts.append(f"{model}, {target:.0%} of the bandwidth: {verdict}")
    print("", *verdicts, sep="\n")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
