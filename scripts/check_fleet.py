"""Compare the planner's simulation with a real `laminar serve` on loopback, under an open-loop load.

    python scripts/check_fleet.py [--requests N] [--rounds N] [--engine FILE] A.gguf B.gguf

In each round, the server's capacity is measured with a backlog. Then, at each share of that capacity, the machine is
calibrated, and one seeded trace is both sent to the server at its times and given to `laminar plan --trace`. A shared
machine's speed drifts, so each figure and each error is the median over the rounds.
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import accumulate
from math import ceil, inf
from pathlib import Path
from statistics import median
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
LOADS = [0.3, 0.6, 0.9]
BACKLOG = 112
SEQUENCES = 16
# The backlog touches all of a pool this small. The simulation is of a warm server, with no page faults.
POOL = ["--ctx", "256", "--cache-tokens", "4096"]
FIGURES = ["Capacity", "Tokens/s", "First token, p50", "p95", "Between tokens, p50", "p95"]


class Request(NamedTuple):
    at: float
    prompt: list[int]
    output: int


def trace(draw: random.Random, count: int, rate: float) -> list[Request]:
    """Poisson arrivals, stretched so that their mean rate is exactly `rate`."""
    times = list(accumulate(draw.expovariate(1) for _ in range(count)))
    scale = (count - 1) / rate / (times[-1] - times[0])
    prompts = ([draw.randrange(100, 30_000) for _ in range(draw.randint(32, 128))] for _ in times)
    return [Request((at - times[0]) * scale, prompt, draw.randint(8, 24))
            for at, prompt in zip(times, prompts, strict=True)]


def replay(url: str, requests: list[Request]) -> list[tuple[float, float]]:
    """For each request, the seconds from the start to its first token and to its last."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    start = time.perf_counter()

    def ask(request: Request) -> tuple[float, float]:
        body = {"prompt": request.prompt, "max_tokens": request.output, "temperature": 0, "ignore_eos": True,
                "stream": True}
        time.sleep(max(0, start + request.at - time.perf_counter()))
        with opener.open(f"{url}/completions", json.dumps(body).encode()) as reply:
            events = [time.perf_counter() - start for line in reply if line.startswith(b"data: {")]
        return events[0], events[-1]

    with ThreadPoolExecutor(len(requests)) as clients:
        return list(clients.map(ask, requests))


def measure_capacity(url: str, draw: random.Random) -> float:
    """Requests a second under a backlog, once the server is warm and before it drains."""
    ends = sorted(last for _, last in replay(url, trace(draw, BACKLOG, 1e6)))[2 * SEQUENCES:-SEQUENCES]
    return (len(ends) - 1) / (ends[-1] - ends[0])


def percentiles(values: list[float]) -> list[float]:
    return [sorted(values)[ceil(share * len(values)) - 1] for share in (0.5, 0.95)]


def measure_load(url: str, requests: list[Request]) -> list[float]:
    """The figures after capacity."""
    served = list(zip(requests, replay(url, requests), strict=True))
    tokens = sum(request.output for request in requests)
    return [tokens / max(last for _, (_, last) in served),
            *percentiles([1e3 * (first - request.at) for request, (first, _) in served]),
            *percentiles([1e3 * (last - first) / (request.output - 1) for request, (first, last) in served])]


def simulate(laminar: Path, engine: str, file: Path, requests: list[Request]) -> list[float]:
    """All the figures, on a new calibration."""
    with tempfile.TemporaryDirectory() as home:
        env = {**os.environ, "XDG_CONFIG_HOME": home}
        subprocess.run([laminar, "calibrate", "--seconds", "4"], check=True, capture_output=True, env=env)
        lines = [f"{request.at},{len(request.prompt)},{request.output}" for request in requests]
        Path(home, "trace.csv").write_text("\n".join(["time,input,output", *lines]), encoding="utf-8")
        flags = ["--card", "local", "--engine", engine, "--json", "--trace", f"{home}/trace.csv", *POOL]
        plan = json.loads(subprocess.check_output([laminar, "plan", file, *flags], env=env))["workload"]
    times = [1e3 * plan[key][at] if plan["stable"] else inf for key in ("ttft_s", "tpot_s") for at in ("p50", "p95")]
    return [plan["capacity"], plan["tokens_per_s"], *times]


@contextmanager
def serve(laminar: Path, file: Path) -> Iterator[str]:
    """Gives the address of a server of `file`."""
    flags = ["--port", "0", "--log", "off", "--draft", "none", "--device", "cpu", "--queue", "999", *POOL]
    with subprocess.Popen([laminar, "serve", file, *flags], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            yield next(line.split()[-1] for line in server.stderr if line.startswith("listening on"))
        finally:
            server.terminate()


def medians(rows: list[list[float]]) -> list[float]:
    return [median(column) for column in zip(*rows, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--laminar", type=Path, default=ROOT / "target/release/laminar")
    parser.add_argument("--requests", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--engine", default="laminar")
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()
    draw = random.Random(0)
    sizes = []
    print(f"| File | Load | {' | '.join(FIGURES)} |\n{'|---' * (2 + len(FIGURES))}|")
    for file in args.files:
        figures: dict[float, list[list[float]]] = {load: [] for load in LOADS}
        errors: dict[float, list[list[float]]] = {load: [] for load in LOADS}
        with serve(args.laminar, file) as url:
            for _ in range(args.rounds):
                capacity = measure_capacity(url, draw)
                for load in LOADS:
                    requests = trace(draw, args.requests, load * capacity)
                    expected = simulate(args.laminar, args.engine, file, requests)
                    measured = [capacity, *measure_load(url, requests)]
                    figures[load].append(measured)
                    errors[load].append([planned / real - 1 for planned, real in zip(expected, measured, strict=True)])
        for load in LOADS:
            pairs = list(zip(medians(figures[load]), medians(errors[load]), strict=True))
            sizes.append([abs(error) for _, error in pairs])
            cells = [f"{figure:.4g} ({error:+.0%})" for figure, error in pairs]
            print(f"| {file.stem} | {load:.0%} | {' | '.join(cells)} |", flush=True)
    print(f"| **Median error** | | {' | '.join(f'**{size:.0%}**' for size in medians(sizes))} |")


if __name__ == "__main__":
    main()
