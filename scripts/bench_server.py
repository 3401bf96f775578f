"""Measure `laminar serve`: many clients against `bench --batch`, and what n-gram drafts gain and cost.

    cargo build --release && python scripts/bench_server.py MODEL

Every figure is the median ratio of alternating pairs, with the lowest and the highest. Times are the clients' own, from
sending a request to the end of its stream.
"""

import argparse
import json
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from selectors import EVENT_READ, DefaultSelector
from statistics import median

ROOT = Path(__file__).resolve().parent.parent
CLIENTS, TOKENS = 16, 128
STREAMED: dict[str, object] = {"stream": True, "stream_options": {"include_usage": True}}
CODE = '''def summarise(orders, customers):
    """Gives the total and the largest order of each customer."""
    totals = {}
    largest = {}
    for order in orders:
        customer = customers[order.customer_id]
        price = order.quantity * order.unit_price
        if order.discount is not None:
            price = price * (1 - order.discount)
        totals[customer.name] = totals.get(customer.name, 0) + price
        if price > largest.get(customer.name, 0):
            largest[customer.name] = price
    return [(name, totals[name], largest[name]) for name in sorted(totals)]
'''
TASKS = {
    "Copy and edit": "Rewrite this function, renaming `totals` to `sums`. Change nothing else.\n\n"
    f"```python\n{CODE}```",
    "Free text": "Write a short story about a lighthouse keeper who finds a message in a bottle.",
}


@contextmanager
def started(*command: object) -> Iterator[tuple[int, int]]:
    """The process id and the port of a server."""
    with subprocess.Popen([*map(str, command), "--port", "0"], stderr=subprocess.PIPE, text=True) as process:
        try:
            lines: Iterable[str] = process.stderr or []
            url = next(line for line in lines if line.startswith("listening on"))
            yield process.pid, int(url.split(":")[-1].split("/")[0])
        finally:
            process.terminate()


def stream(port: int, route: str, **fields: object) -> tuple[int, str]:
    """The tokens and the text of one streamed answer."""
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("POST", route, json.dumps(STREAMED | fields))
    *chunks, last = [json.loads(line[6:]) for line in connection.getresponse() if line.startswith(b"data: {")]
    text = "".join(chunk["choices"][0].get("delta", {}).get("content", "") for chunk in chunks)
    return last["usage"]["completion_tokens"], text


def crowd(port: int) -> float:
    """Tokens each second of `CLIENTS` streams.

    One thread takes their bytes as they come, and parses them afterwards, since it shares the server's cores.
    """
    began, streams = time.perf_counter(), [bytearray() for _ in range(CLIENTS)]
    with DefaultSelector() as selector:
        for client, received in enumerate(streams):
            fields = {"prompt": [100 + client], "max_tokens": TOKENS, "ignore_eos": True, "seed": client}
            connection = HTTPConnection("127.0.0.1", port)
            connection.request("POST", "/v1/completions", json.dumps(STREAMED | fields), {"Connection": "close"})
            selector.register(connection.sock, EVENT_READ, (connection, received))
        while selector.get_map():
            for key, _ in selector.select():
                connection, received = key.data
                received += (piece := connection.sock.recv(1 << 16))
                if not piece:
                    selector.unregister(key.fileobj)
                    connection.close()
    seconds = time.perf_counter() - began
    return sum(int(re.findall(rb'"completion_tokens":(\d+)', received)[-1]) for received in streams) / seconds


def answer(port: int, prompt: str, texts: set[str]) -> float:
    began = time.perf_counter()
    tokens, text = stream(
        port, "/v1/chat/completions", messages=[{"role": "user", "content": prompt}], temperature=0, max_tokens=192
    )
    texts.add(text)
    return tokens / (time.perf_counter() - began)


def report(name: str, pairs: int, ours: Callable[[], float], base: Callable[[], float]) -> None:
    # The first pair touches the memory, and leaves the prompt in the cache.
    speeds = [(ours(), base()) for _ in range(1 + pairs)][1:]
    ratios, (first, second) = [a / b for a, b in speeds], map(median, zip(*speeds, strict=True))
    print(
        f"| {name} | {first:.0f} / {second:.0f} | **{median(ratios):.2f}** ({min(ratios):.2f}-{max(ratios):.2f}) |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--laminar", type=Path, default=ROOT / "target/release/laminar")
    parser.add_argument("--pairs", type=int, default=7)
    args = parser.parse_args()

    def bench() -> float:
        flags = f"--json --prompt 0 --generate {TOKENS} --batch {CLIENTS} --repeat 1".split()
        out = subprocess.run([args.laminar, "bench", args.model, *flags], check=True, capture_output=True).stdout
        return float(json.loads(out)["generate_tokens_per_s"])

    serve = (args.laminar, "serve", args.model)
    with started(*serve, "--draft", "none") as (_, plain), started(*serve) as (_, drafted):
        print("| Work | Tokens/s | Ratio |\n|---|---|---|")
        name = f"{CLIENTS} streaming clients with no drafts / `bench --batch {CLIENTS}`"
        report(name, args.pairs, partial(crowd, plain), bench)
        name = f"{CLIENTS} streaming clients: drafts / none"
        report(name, args.pairs, partial(crowd, drafted), partial(crowd, plain))
        for name, prompt in TASKS.items():
            texts: set[str] = set()
            report(
                f"{name}: drafts / none",
                args.pairs,
                partial(answer, drafted, prompt, texts),
                partial(answer, plain, prompt, texts),
            )
            if len(texts) > 1:
                raise SystemExit("drafts changed the answer")


if __name__ == "__main__":
    main()
