"""Time a long prompt's first token: cold, and from `--cache-dir` after the server has been killed and started again.

    python scripts/bench_cache_dir.py MODEL
"""

import argparse
import json
import subprocess
import tempfile
import time
import urllib.request


def first_token(binary: str, model: str, folder: str, tokens: int) -> tuple[float, int, str]:
    """Starts a server, asks for one token, and kills it. Gives the seconds, the cached tokens and the token's text."""
    command = [binary, "serve", model, "--port", "0", "--cache-dir", folder]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr is not None
            url = next(line.split()[-1] for line in server.stderr if line.startswith("listening on"))
            prompt = [1000 + position * 7919 % 20_000 for position in range(tokens)]
            body = json.dumps({"model": "any", "prompt": prompt, "max_tokens": 1, "temperature": 0}).encode()
            began = time.perf_counter()
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/completions", body) as reply:
                answer = json.load(reply)
            seconds = time.perf_counter() - began
        finally:
            server.kill()
    return seconds, answer["usage"]["prompt_tokens_details"]["cached_tokens"], answer["choices"][0]["text"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--binary", default="target/release/laminar")
    parser.add_argument("--tokens", type=int, default=8000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for start in ["cold", "restarted", "restarted", "restarted"]:
            seconds, cached, text = first_token(args.binary, args.model, folder, args.tokens)
            print(f"{start:9} {seconds:7.2f} s, {cached} tokens cached, answer {text!r}")


if __name__ == "__main__":
    main()
