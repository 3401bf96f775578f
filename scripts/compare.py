"""Compare Laminar's speed and memory with a peer's, and write a table and a chart of docs/performance.md.

    pip install numpy
    python compare.py --llama-bench PATH --threads 2 --set A.gguf B.gguf --also C.gguf --long A.gguf
    python compare.py --llama-bench PATH --peer ik_llama.cpp --flags='-rtr 0' --flags='-rtr 1' --isa avx2 ...

The peer is llama.cpp or any fork that has its llama-bench, built for the instruction set of --isa. Both engines read
the same file with the same threads, in alternating runs, and a ratio is the median over the pairs. In the first pair
the peer runs with each of its --flags, and after that with whichever was best for prefill and for decode.
"""

import argparse
import html
import json
import os
import re
import shlex
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
START, END = "<!-- compare.py {isa}: start -->", "<!-- compare.py {isa}: end -->"
LONG = 4096


@dataclass(frozen=True)
class Case:
    file: Path
    prompt: int = 512
    generate: int = 64
    depth: int = 0
    batch: int = 1

    def name(self) -> str:
        depth, batch = f", depth {self.depth}" * (self.depth > 0), f", {self.batch} sequences" * (self.batch > 1)
        return self.file.stem + f", prompt of {self.prompt}" * (self.prompt == LONG) + depth + batch


@dataclass(frozen=True)
class Run:
    prompt: float
    generate: float
    megabytes: float
    bytes_per_s: float = 0.0


@dataclass
class Result:
    case: Case
    pairs: list[tuple[Run, Run]] = field(default_factory=list)
    bandwidth_shares: list[float] = field(default_factory=list)

    def ratios(self, figure: str) -> list[float]:
        both = [(getattr(ours, figure), getattr(peer, figure)) for ours, peer in self.pairs]
        return [ours / peer for ours, peer in both if peer > 0]

    def cells(self, figure: str) -> str:
        if not (ratios := self.ratios(figure)):
            return " | "
        ours, peer = (median(getattr(pair[side], figure) for pair in self.pairs) for side in (0, 1))
        digits, spread = int(max(ours, peer) < 100), f" ({min(ratios):.2f}-{max(ratios):.2f})" * (figure != "megabytes")
        return f"{ours:.{digits}f} / {peer:.{digits}f} | **{median(ratios):.2f}**{spread}"


def measure(*command: object) -> tuple[str, float]:
    """A command's output, and its peak resident memory in MB."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen([str(word) for word in command], stdout=out, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        errors.seek(0)
        if process.returncode != 0:
            raise SystemExit(f"{command[0]} failed:\n{errors.read()[-2000:]}")
        return out.read(), usage.ru_maxrss * 1024 / 1e6


def bandwidth(threads: int) -> float:
    """Bytes a second that `threads` threads read from memory: the median of nine sweeps over 1 GB."""
    parts, rates = np.array_split(np.ones(1 << 28, np.int32), threads), []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(9):
            began = time.perf_counter()
            list(pool.map(np.max, parts))
            rates.append((1 << 30) / (time.perf_counter() - began))
    return median(rates)


def run_laminar(args: argparse.Namespace, case: Case) -> Run:
    out, megabytes = measure(args.laminar, "bench", case.file, "--json", "--repeat", 1, "--threads", args.threads,
                             "--isa", args.isa, "--prompt", case.prompt, "--generate", case.generate, "--depth",
                             case.depth, "--batch", case.batch)
    report = json.loads(out)
    return Run(report["prompt_tokens_per_s"] or 0.0, report["generate_tokens_per_s"] or 0.0, megabytes,
               report["generate_bytes_per_s"] or 0.0)


def run_peer(args: argparse.Namespace, case: Case, flags: tuple[str, str]) -> Run:
    """`flags` are those for the prompt, then for generation."""
    common = ["-m", case.file, "-t", args.threads]
    if case.batch > 1:
        out, megabytes = measure(args.llama_bench.with_name("llama-batched-bench"), *common, *shlex.split(flags[1]),
                                 "-c", 256 * case.batch, "-npp", 1, "-ntg", case.generate, "-npl", case.batch,
                                 "--output-format", "jsonl")
        return Run(0.0, json.loads(out[out.index("{"):])["speed_tg"], megabytes)
    if case.depth > 0:
        common += ["-d", case.depth]
    apart = [(flags[0], case.prompt, 0), (flags[1], 0, case.generate)]
    speeds, peak = [0.0, 0.0], 0.0
    for words, prompt, generate in [(flags[1], case.prompt, case.generate)] if flags[0] == flags[1] else apart:
        out, megabytes = measure(args.llama_bench, *common, *shlex.split(words), "-p", prompt, "-n", generate, "-r", 1,
                                 "-o", "json")
        peak = max(peak, megabytes)
        for test in json.loads(out):
            speeds[test["n_gen"] > 0] = test["avg_ts"]
    return Run(speeds[0], speeds[1], peak)


def try_all_flags(args: argparse.Namespace, case: Case) -> tuple[Run, tuple[str, str]]:
    """The peer's best figures, and the flags that gave them for the prompt and for generation."""
    runs = {words: run_peer(args, case, (words, words)) for words in args.flags}
    prompt = max(runs, key=lambda words: runs[words].prompt)
    generate = max(runs, key=lambda words: runs[words].generate)
    best = Run(runs[prompt].prompt, runs[generate].generate, min(run.megabytes for run in runs.values()))
    return best, (prompt if case.prompt else generate, generate if case.generate else prompt)


def compare(args: argparse.Namespace, case: Case) -> Result:
    result, flags = Result(case), None
    for _ in range(args.pairs):
        # In another process: a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            ceiling = pool.submit(bandwidth, args.threads).result()
        ours = run_laminar(args, case)
        if flags:
            peer = run_peer(args, case, flags)
        else:
            peer, flags = try_all_flags(args, case)
        print(f"{case.name()}: {ours} against {peer}, with {flags}, {ceiling / 1e9:.1f} GB/s", flush=True)
        result.pairs.append((ours, peer))
        result.bandwidth_shares.append(ours.bytes_per_s / ceiling)
    return result


def table(results: list[Result], in_set: int) -> str:
    lines = ["| File | Prefill, tokens/s | Ratio | Decode, tokens/s | Ratio | Of bandwidth | Peak MB | Ratio |",
             "|---" * 8 + "|"]
    for result in results:
        share = f"{median(result.bandwidth_shares):.0%}" if result.case.generate else ""
        cells = [result.case.name(), result.cells("prompt"), result.cells("generate"), share, result.cells("megabytes")]
        lines.append(f"| {' | '.join(cells)} |")
    prompt, generate = (geometric_mean(median(result.ratios(figure)) for result in results[:in_set])
                        for figure in ("prompt", "generate"))
    lines.insert(2 + in_set, f"| *Geometric mean of those* | | **{prompt:.2f}** | | **{generate:.2f}** | | | |")
    return "\n".join(lines)


def chart(results: list[Result], peer: str) -> str:
    phases = {"prompt": "prefill", "generate": "decode"}
    bars = [(f"{result.case.name()}: {phase}", median(ratios), figure) for result in results
            for figure, phase in phases.items() if (ratios := result.ratios(figure))]
    left, unit, height = 350, 380 / max(1.0, *(ratio for _, ratio, _ in bars)), 22 * len(bars) + 44
    shapes = [f'<rect width="780" height="{height}" fill="white"/>',
              f'<text x="{left + unit:.0f}" y="18" text-anchor="middle">{html.escape(peer)} = 1</text>']
    for row, (name, ratio, figure) in enumerate(bars):
        y, colour = 30 + 22 * row, "#c0392b" if ratio < 1 else "#2471a3" if figure == "prompt" else "#1e8449"
        shapes += [f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{html.escape(name)}</text>',
                   f'<rect x="{left}" y="{y}" width="{ratio * unit:.0f}" height="17" fill="{colour}"/>',
                   f'<text x="{left + max(ratio, 1) * unit + 6:.0f}" y="{y + 13}">{ratio:.2f}</text>']
    shapes.append(f'<path d="M{left + unit:.0f} 24V{height - 10}" stroke="black" stroke-dasharray="4 3"/>')
    frame = f'xmlns="http://www.w3.org/2000/svg" width="780" height="{height}"'
    return "\n".join([f'<svg {frame} font-family="sans-serif" font-size="13">', *shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--llama-bench", type=Path, required=True)
    parser.add_argument("--peer", default="llama.cpp", help="its name in the chart")
    parser.add_argument("--flags", action="append", help="a setting of the peer to try [default: -fa off, and -fa on]")
    parser.add_argument("--isa", default="avx512", help="Laminar's kernels, as `laminar bench --isa` names them")
    parser.add_argument("--laminar", type=Path, default=ROOT / "target/release/laminar")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--set", type=Path, nargs="+", required=True, help="files that the geometric means are over")
    parser.add_argument("--also", type=Path, nargs="*", default=[], help="other files")
    parser.add_argument("--long", type=Path, nargs="*", default=[], help="files to prefill 4096 tokens with")
    parser.add_argument("--deep", type=Path, nargs="*", default=[], help="files to generate with at depth 4096")
    parser.add_argument("--batched", type=Path, nargs="*", default=[], help="files to generate 16 sequences with")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/performance.md", help="the chart goes beside it")
    args = parser.parse_args()
    args.flags = args.flags or ["-fa off", "-fa on"]
    start, end = START.format(isa=args.isa), END.format(isa=args.isa)
    marked = re.compile(f"{re.escape(start)}.*{re.escape(end)}", re.DOTALL)
    if not marked.search(args.page.read_text(encoding="utf-8")):
        parser.error(f"{args.page} must hold {start} and {end}")
    cases = [Case(file) for file in args.set + args.also]
    cases += [Case(file, prompt=LONG, generate=0) for file in args.long]
    cases += [Case(file, prompt=0, batch=16) for file in args.batched]
    cases += [Case(file, prompt=0, depth=LONG) for file in args.deep]
    results: list[Result] = []
    for case in cases:
        results.append(compare(args, case))
        # After every case, so that a run cut short keeps what it has.
        before, after = marked.split(args.page.read_text(encoding="utf-8"))
        rows = table(results, min(len(args.set), len(results)))
        args.page.write_text(f"{before}{start}\n{rows}\n{end}{after}", encoding="utf-8")
        args.page.with_name(f"{args.page.stem}-{args.isa}.svg").write_text(chart(results, args.peer), encoding="utf-8")


if __name__ == "__main__":
    main()
