"""Compare the speed that `laminar plan --card local` expects with what `laminar bench` measures.

    pip install numpy
    python scripts/check_local.py [--save] A.gguf B.gguf

Each file generates at several batches and depths. The machine is calibrated anew before each run, in a folder of its
own, since a shared machine's speed drifts. --save keeps the measurements for fit_engines.py.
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

# Batch and depth.
CASES = [(1, 0), (1, 1024), (4, 128), (16, 0)]
GENERATED = 32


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

        print("| File | " + " | ".join(f"Batch {batch}, depth {depth}" for batch, depth in CASES) + " |")
        print("|---" * (1 + len(CASES)) + "|")
        for file in args.files:
            cells = []
            for batch, depth in CASES:
                laminar("calibrate", "--seconds", 3)
                both = (file, "--json", "--batch", batch)
                speed = json.loads(
                    laminar(
                        "bench",
                        *both,
                        "--prompt",
                        0,
                        "--generate",
                        GENERATED,
                        "--depth",
                        depth,
                        "--repeat",
                        1 if depth else 3,
                    )
                )["generate_tokens_per_s"]
                plan = json.loads(laminar("plan", *both, "--card", "local", "--position", depth + GENERATED // 2))
                errors.append(plan["tokens_per_s"]["expected"] / speed - 1)
                cells.append(f"{speed:.0f} ({errors[-1]:+.0%})")
                rows.append(row_of("laminar", f"{file.stem}, batch {batch}, depth {depth}", "decode", speed, plan, 1))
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
