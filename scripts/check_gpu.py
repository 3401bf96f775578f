"""Check Laminar on a real GPU: run its tests there, then time it against the memory's speed and PyTorch.

    python scripts/check_gpu.py --archive programs.tar.xz

It needs PyTorch with CUDA, but no network and no cargo, and stops within ten minutes. pack_for_gpu.py makes the archive
beforehand, anywhere. The exit status is 1 if a test fails or a figure cannot be measured.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu

ROOT = Path(__file__).resolve().parent.parent
# Each generated program compiles kernels of its own, for which there is no time.
SUITES = ["golden::", "gpu::", *(ROOT / "scripts/backend_suites.txt").read_text().split(), "--skip=generated::"]
# Each takes several compilations, so these stand for all: a window, experts with sinks, a DeltaNet and MLA.
FAMILIES = "gemma3,gpt_oss,qwen3_5_moe,deepseek_v3"
# These need no GPU. They need files where cargo built them, or compilers for an emulation or for machine code.
SKIPPED = """a_type_that_gguf no_format_is_quantised with_no_gpu_in_sight a_config_alone blocks_as_large
    gpu::machine_code gpu::known_answers gpu::driver every_stage_that_takes a_plan_for_a_gpu wgpu_device::"""
# Seconds from the start by which the tests, and then Laminar's timings, must end. The rest is PyTorch's.
TESTS_END, TIMINGS_END = 240, 540
START = time.monotonic()


@dataclass(frozen=True)
class Work:
    """A row of the table: the prefill of `prompt` tokens, or else the decode of `GENERATE` from `depth`."""

    model: str
    quant: str | None = None
    prompt: int = 0
    batch: int = 1
    depth: int = 0

    def __str__(self) -> str:
        phase = f"prefill of {self.prompt:,}" if self.prompt else f"decode, batch {self.batch}"
        depth = f", at depth {self.depth:,}" if self.depth else ""
        return f"{self.model} {(self.quant or '').upper() or 'bf16'} | {phase}{depth}"

    def speed_key(self) -> str:
        return "prompt_tokens_per_s" if self.prompt else "generate_tokens_per_s"

    def config(self) -> Path:
        return ROOT / f"tests/shapes/{self.model}.json"


GENERATE = 64
TABLE = [
    Work("Llama-3.1-8B"),
    Work("Llama-3.1-8B", depth=32768),
    Work("Llama-3.1-8B", batch=32),
    Work("Llama-3.1-8B", prompt=4096),
    Work("Llama-3.1-8B", "q4_k_m"),
    Work("Llama-3.1-8B", "q4_k_m", prompt=4096),
    Work("Llama-3.2-1B"),
    Work("Qwen3-30B-A3B", "q4_k_m"),
    Work("Qwen3-30B-A3B", prompt=4096),
]
WGPU_TABLE = [Work("Llama-3.1-8B", "q4_k_m"), Work("Llama-3.1-8B", "q4_k_m", prompt=512)]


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
        # A test compiles the kernels of all its models at once, which is work enough for the cores.
        command: list[object] = [binary.resolve(), "--test-threads=3"]
        if binary.name.split("-")[0] == "it":
            command += [*SUITES, "--include-ignored", *(f"--skip={name}" for name in SKIPPED.split())]
        fixtures = str(ROOT / "tests/fixtures")
        output = run(command, TESTS_END, LAMINAR_DEVICES="cuda", LAMINAR_FAMILIES=FAMILIES, LAMINAR_FIXTURES=fixtures)
        passed = sum(int(count) for count in re.findall(r"test result: ok\. (\d+) passed", output or ""))
        print(f"{binary.name}: {'FAILED' if output is None else f'{passed} passed'}")
        failed, total = failed or output is None, total + passed
    if not failed and not total:
        print("no test ran")
    return not failed and total > 0


def bench(laminar: Path, work: Work, device: str = "cuda") -> dict[str, float] | None:
    command: list[object] = [laminar.resolve(), "bench", work.config(), "--random-weights", "--json"]
    command += ["--device", device]
    command += ["--prompt", work.prompt, "--generate", 0 if work.prompt else GENERATE, "--batch", work.batch]
    # Each repeat fills the KV cache again.
    command += ["--depth", work.depth, "--repeat", 1 if work.depth else 3]
    output = run(command + (["--quant", work.quant] if work.quant else []), TIMINGS_END)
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
    """A Llama with random bf16 weights, for `batch` sequences of up to `length` tokens."""

    def __init__(self, config: dict[str, Any], batch: int, length: int, device: str) -> None:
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
        self.cache = self.gain.new_zeros(len(self.layers), 2, batch, self.key_heads, length, size).normal_()
        rates = 10000.0 ** (-torch.arange(0, size, 2, device=device) / size)
        angles = torch.arange(length, device=device)[:, None] * rates
        self.cos = angles.cos().repeat(1, 2).bfloat16()
        self.sin = torch.cat([-angles.sin(), angles.sin()], 1).bfloat16()

    def step(self, tokens: Any, start: int) -> Any:
        """The logits after `tokens`, which has a row for each sequence: a whole prompt, or one token at `start`."""
        batch, count = tokens.shape
        x, turned, end = self.embedding[tokens], self.heads + self.key_heads, start + count
        for (qkv, out, gate_up, down), (keys, values) in zip(self.layers, self.cache, strict=True):
            heads = linear(self.norm(x), qkv).view(batch, count, -1, self.size).transpose(1, 2)
            qk = heads[:, :turned]
            qk = qk * self.cos[start:end] + qk.roll(self.size // 2, 3) * self.sin[start:end]
            keys[:, :, start:end], values[:, :, start:end] = qk[:, self.heads :], heads[:, turned:]
            seen = keys[:, :, :end], values[:, :, :end]
            mixed = scaled_dot_product_attention(qk[:, : self.heads], *seen, is_causal=count > 1, enable_gqa=True)
            x = x + linear(mixed.transpose(1, 2).reshape(batch, count, -1), out)
            gate, up = linear(self.norm(x), gate_up).chunk(2, 2)
            x = x + linear(silu(gate) * up, down)
        return linear(self.norm(x[:, -1]), self.head)

    def norm(self, x: Any) -> Any:
        return rms_norm(x, self.gain.shape, self.gain, 1e-6)


def torch_speed(work: Work) -> float | None:
    """Tokens each second of a step that is replayed as a CUDA graph, or None if `Decoder` is not such a model.

    Decode is timed at the mean position of Laminar's timing.
    """
    config = json.loads(work.config().read_text())
    if work.quant or config["model_type"] != "llama":
        return None
    decoder = Decoder(config, work.batch, work.prompt or work.depth + GENERATE, "cuda")
    tokens = torch.randint(config["vocab_size"], (work.batch, work.prompt or 1), device="cuda")
    graph = torch.cuda.CUDAGraph()

    def step() -> None:
        tokens[:, 0] = decoder.step(tokens, 0 if work.prompt else work.depth + GENERATE // 2).argmax(1)

    # Libraries set themselves up in the first calls, which a graph cannot record.
    seconds(step, 1)
    with torch.cuda.graph(graph):
        step()
    return int(tokens.numel()) / seconds(graph.replay, 2 if work.prompt else 16)


def check(laminar: Path, tests: list[Path]) -> int:
    passed = not tests or tests_pass(tests)
    # Laminar goes first, so that PyTorch holds none of the card's memory.
    runs = {work: bench(laminar, work) for work in TABLE}
    # A machine for CUDA may have no driver for Vulkan, so these may fail.
    through_wgpu = {work: bench(laminar, work, "wgpu") for work in WGPU_TABLE}
    peak = bandwidth()
    print(f"\n{torch.cuda.get_device_name()}: a copy moves {peak / 1e9:.0f} GB/s\n")
    print("| Model | Work | Tokens/s | Of bandwidth | PyTorch, tokens/s | Ratio |\n|---|---|---|---|---|---|")
    for work, figures in runs.items():
        if figures is None:
            passed = False
            print(f"| {work} | failed | | | |")
            continue
        torch.cuda.empty_cache()
        speed, peer = figures[work.speed_key()], torch_speed(work)
        share = "" if work.prompt else f"{figures['generate_bytes_per_s'] / peak:.0%}"
        against = f"{peer:,.0f} | **{speed / peer:.2f}**" if peer else "|"
        print(f"| {work} | {speed:,.0f} | {share} | {against} |", flush=True)
    print("\n| Model | Work | Through wgpu, tokens/s | On |\n|---|---|---|---|")
    for work, figures in through_wgpu.items():
        print(f"| {work} | {figures[work.speed_key()]:,.0f} | {figures['device']} |" if figures
              else f"| {work} | failed | |")
    return 0 if passed else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    programs = parser.add_mutually_exclusive_group(required=True)
    programs.add_argument("--archive", type=Path, metavar="FILE", help="what pack_for_gpu.py wrote")
    programs.add_argument("--laminar", type=Path, metavar="BINARY", help="the laminar program")
    parser.add_argument("--tests", type=Path, nargs="+", metavar="BINARY", help="with --laminar; default: only time")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device")
    if args.laminar:
        return check(args.laminar, args.tests or [])
    with tempfile.TemporaryDirectory() as folder, tarfile.open(args.archive) as archive:
        archive.extractall(folder, filter="data")
        return check(Path(folder, "laminar"), [Path(folder, "it"), Path(folder, "dispatch")])


if __name__ == "__main__":
    sys.exit(main())
