"""Measure what one abusive client of `laminar serve` costs a well-behaved one.

    cargo build --release && python scripts/bench_abuse.py MODEL

Each abuse gets a server of its own on loopback. The well-behaved client asks a short question that is never cached, in
rounds that alternate between one ordinary neighbour and the abuse. The table has its median time to first token beside
each, the slowest `/health` under the abuse, and how much the server's peak memory grew (on Linux). The script fails if
the client's text ever differs from what it gets alone.
"""

import argparse
import json
import random
import re
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from threading import Event

from bench_server import ROOT, started

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
QUESTION = {"messages": [{"role": "user", "content": "What is the capital of France?"}], "temperature": 0}
STORY = {"messages": [{"role": "user", "content": "Write a long story."}], "max_tokens": 4000, "ignore_eos": True}
LOGPROBS = {"logprobs": True, "top_logprobs": 20}
PATTERNS = {"type": "object", "patternProperties": {f"^a{i}.*b$": {"type": "null"} for i in range(1500)}}
COSTLY = {"response_format": {"type": "json_schema", "json_schema": {"schema": PATTERNS}}}
# The seconds that a neighbour has to get going.
HEAD_START = 1.0

# Uses the server at a port until the event is set.
Neighbour = Callable[[int, Event], None]


def send(port: int, route: str, body: bytes) -> HTTPConnection:
    connection = HTTPConnection("127.0.0.1", port, timeout=600)
    connection.request("POST", route, body)
    return connection


def ordinary(port: int, done: Event) -> None:
    while not done.is_set():
        with closing(send(port, CHAT, json.dumps(STORY | {"stream": True}).encode())) as connection:
            any(done.is_set() for _ in connection.getresponse())


def never_reads(route: str, fields: dict[str, object], count: int, port: int, done: Event) -> None:
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(closing(send(port, route, json.dumps(fields).encode())))
        done.wait()


def repeats_and_leaves(route: str, fields: dict[str, object], count: int, port: int, done: Event) -> None:
    body = json.dumps(fields).encode()
    while not done.is_set():
        connections = [send(port, route, body) for _ in range(count)]
        done.wait(0.5)
        for connection in connections:
            connection.close()


def stays_silent(count: int, port: int, done: Event) -> None:
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        done.wait()


# Each abuse, with its server's context.
ABUSES: dict[str, tuple[Neighbour, int]] = {
    "Four schemas of 1,500 patterns, twice a second": (partial(repeats_and_leaves, CHAT, QUESTION | COSTLY, 4), 4096),
    "`n: 16`, 4,000 tokens, 20 logprobs": (partial(never_reads, CHAT, STORY | LOGPROBS | {"n": 16}, 1), 4096),
    "A prompt of 2 MB, twice a second": (partial(repeats_and_leaves, TEXT, {"prompt": "a cat " * 333_333}, 1), 512),
    "Four unread streams": (partial(never_reads, CHAT, STORY | LOGPROBS | {"stream": True}, 4), 4096),
    "Five prompts with `n: 16`": (
        partial(never_reads, TEXT, {"prompt": list("abcde"), "n": 16, "max_tokens": 4000, "ignore_eos": True}, 1),
        4096,
    ),
    "600 silent connections": (partial(stays_silent, 600), 4096),
}


@contextmanager
def beside(neighbour: Neighbour, port: int) -> Iterator[None]:
    done = Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(neighbour, port, done)
        try:
            time.sleep(HEAD_START)
            yield
        finally:
            done.set()
            running.result()


def ask(port: int, texts: set[str]) -> float:
    """The seconds to the first token of an answer, whose text is added to `texts`."""
    # The pause keeps the request from always coming at the same point of a pass.
    time.sleep(random.uniform(0, 0.1))
    body = json.dumps(QUESTION | {"stream": True, "max_tokens": 8, "cache_salt": str(random.random())}).encode()
    began = time.perf_counter()
    with closing(send(port, CHAT, body)) as connection:
        response = connection.getresponse()
        if response.status != 200:
            raise SystemExit(f"the well-behaved client was refused: {response.read().decode()}")
        chunks = [(time.perf_counter(), json.loads(line[6:])) for line in response if line.startswith(b"data: {")]
    pieces = [(came, text) for came, chunk in chunks if (text := chunk["choices"][0]["delta"].get("content"))]
    texts.add("".join(text for _, text in pieces))
    return pieces[0][0] - began


def health(port: int) -> float:
    began = time.perf_counter()
    with closing(HTTPConnection("127.0.0.1", port, timeout=600)) as connection:
        connection.request("GET", "/health")
        if connection.getresponse().status != 200:
            raise SystemExit("/health failed")
    return time.perf_counter() - began


def peak_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) / 1000 if found else float("nan")


def measure(abuse: Neighbour, pid: int, port: int, rounds: int, asks: int) -> str:
    """The figures in one row of the table."""
    texts: set[str] = set()
    ask(port, texts)
    peak_before = peak_megabytes(pid)
    usual: list[float] = []
    abused: list[float] = []
    checks: list[float] = []
    for _ in range(rounds):
        with beside(ordinary, port):
            usual += [ask(port, texts) for _ in range(asks)]
        with beside(abuse, port):
            for _ in range(asks):
                abused.append(ask(port, texts))
                checks.append(health(port))
    if len(texts) > 1:
        raise SystemExit(f"the well-behaved client's text changed: {texts}")
    return (
        f"{1e3 * median(abused):.0f} / {1e3 * median(usual):.0f} | **{median(abused) / median(usual):.2f}** | "
        f"{1e3 * max(abused):.0f} / {1e3 * max(usual):.0f} | {1e3 * max(checks):.0f} | "
        f"{peak_megabytes(pid) - peak_before:.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--laminar", type=Path, default=ROOT / "target/release/laminar")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--asks", type=int, default=5, help="questions beside each neighbour in a round")
    args = parser.parse_args()

    print("| Abuse | Median ms, abused / usual | Ratio | Slowest ms, abused / usual | `/health` ms | More MB |")
    print("|---|---|---|---|---|---|")
    for name, (abuse, ctx) in ABUSES.items():
        with started(args.laminar, "serve", args.model, "--ctx", ctx) as (pid, port):
            print(f"| {name} | {measure(abuse, pid, port, args.rounds, args.asks)} |", flush=True)


if __name__ == "__main__":
    main()
