"""Compare the speed that `laminar plan --card local` expects with what `laminar bench` measures.

    pip install numpy
    python scripts/check_local.py [--save] A.gguf B.gguf

Each file decodes at several batches and depths, and prefills prompts of two lengths. The machine is calibrated anew for
each file, in a folder of its own, since a shared machine's speed drifts. --save keeps the measurements for
fit_engines.py.
"""

import argparse
import json
import os
import subprocess
import tempfile
from dataclasses import asdict
from pathlib import Path
from statistics import median

from fit_engines import ROOT, row_of

# The batch, the depth, and the prompt if it is prefill that is timed.
CASES = [(1, 0, 0), (1, 1024, 0), (4, 128, 0), (16, 0, 0), (1, 0, 32), (1, 0, 96), (1, 0, 512)]
GENERATED = 24


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--laminar", type=Path, default=ROOT / "target/release/laminar")
    parser.add_argument("--save", action="store_true")
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()
    rows, errors = [], []
    with tempfile.TemporaryDirectory() as cards:

        def laminar(*words: object) -> bytes:
            command = [str(word) for word in (args.laminar, *words)]
            return subprocess.run(
                command, check=True, capture_output=True, env={**os.environ, "XDG_CONFIG_HOME": cards}
            ).stdout

        headings = [f"Prefill {rows}" if rows else f"Batch {batch}, depth {depth}" for batch, depth, rows in CASES]
        print(f"| File | {' | '.join(headings)} |\n{'|---' * (1 + len(CASES))}|")
        for file in args.files:
            laminar("calibrate", "--seconds", 6)
            cells = []
            for (batch, depth, prompt), heading in zip(CASES, headings, strict=True):
                both = (file, "--json", "--batch", batch, "--prompt", prompt)
                timed = ("--generate", 0 if prompt else GENERATED, "--depth", depth, "--repeat", 1 if depth else 3)
                speeds = json.loads(laminar("bench", *both, *timed))
                plan = json.loads(laminar("plan", *both, "--card", "local", "--position", depth + GENERATED // 2))
                phase = "prompt" if prompt else "decode"
                speed = speeds["prompt_tokens_per_s" if prompt else "generate_tokens_per_s"]
                expected = prompt / plan["prompt_s"]["expected"] if prompt else plan["tokens_per_s"]["expected"]
                errors.append(expected / speed - 1)
                cells.append(f"{speed:.0f} ({errors[-1]:+.0%})")
                quant = file.stem.rsplit("-", 1)[-1].lower()
                rows.append(row_of("laminar", "cpu", f"{file.stem}: {heading}", phase, quant, speed, plan, 1))
            print(f"| {file.stem} | {' | '.join(cells)} |", flush=True)
    print(f"\nMedian error {median(map(abs, errors)):.1%}")
    if args.save:
        rounded = json.loads(
            json.dumps([asdict(row) for row in rows]), parse_float=lambda text: float(f"{float(text):.4g}")
        )
        text = "[\n" + ",\n".join(map(json.dumps, rounded)) + "\n]\n"
        (ROOT / "scripts/local_speeds.json").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
