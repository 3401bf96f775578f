"""Build the programs that check_gpu.py runs, strip them, and pack them for a machine that has no cargo.

    python scripts/pack_for_gpu.py programs.tar.xz

With the repository's own files, the archive is all that the check needs.
"""

import argparse
import json
import subprocess
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def executables(*arguments: str) -> dict[str, Path]:
    """What cargo builds with these arguments, by the name of each target."""
    command = ["cargo", *arguments, "--release", "--locked", "--message-format=json-render-diagnostics"]
    lines = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    messages = [json.loads(line) for line in lines]
    return {message["target"]["name"]: Path(message["executable"]) for message in messages if message.get("executable")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("archive", type=Path, help="the file to write")
    args = parser.parse_args()
    # Cargo builds the command too, since the tests run it.
    built = executables("test", "--no-run", "-p", "laminar", "-p", "laminar-cuda", "--test", "it", "--test", "dispatch")
    # The highest preset's window spans the programs, which have most of their code in common.
    with tempfile.TemporaryDirectory() as folder, tarfile.open(args.archive, "w:xz", preset=9) as archive:
        for name in ("laminar", "it", "dispatch"):
            subprocess.run(["strip", "-o", Path(folder, name), built[name]], check=True)
            archive.add(Path(folder, name), name)
    print(f"{args.archive}: {args.archive.stat().st_size / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
