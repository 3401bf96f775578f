"""Build the command and the wheel for one system, and put both in dist/.

    pip install maturin cargo-zigbuild ziglang
    python scripts/package.py x86_64-unknown-linux-gnu

For Linux, Zig links against the symbols of an old glibc, whatever this machine has. Further arguments go to Cargo.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DIST = ROOT / "dist"
# That of CentOS 7, and of wheels tagged manylinux2014.
GLIBC = "2.17"


def run(*command: object) -> None:
    subprocess.run([str(word) for word in command], cwd=ROOT, check=True)


def pack_command(target: str, cargo_arguments: list[str]) -> None:
    build = ["zigbuild", "--target", f"{target}.{GLIBC}"] if "linux" in target else ["build", "--target", target]
    run("cargo", *build, "--release", "--locked", "--package", "laminar", *cargo_arguments)
    built = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"), target, "release")
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    program, kind = ("laminar.exe", "zip") if "windows" in target else ("laminar", "gztar")
    name = f"laminar-{version}-{target}"
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, name).mkdir()
        for file in [built / program, ROOT / "README.md", *ROOT.glob("LICENSE-*")]:
            shutil.copy(file, Path(scratch, name))
        shutil.make_archive(str(DIST / name), kind, scratch, name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", help="Rust's name for the system")
    args, cargo_arguments = parser.parse_known_args()
    os.environ["CARGO_PROFILE_RELEASE_STRIP"] = "symbols"
    if args.target.endswith("msvc"):
        # So that it needs no Visual C++ runtime to be installed.
        os.environ["RUSTFLAGS"] = "-C target-feature=+crt-static"
    pack_command(args.target, cargo_arguments)
    old_glibc = ["--zig", "--compatibility", "manylinux2014"] if "linux" in args.target else []
    run("maturin", "build", "--release", "--target", args.target, "--out", DIST, *old_glibc, *cargo_arguments)


if __name__ == "__main__":
    main()
