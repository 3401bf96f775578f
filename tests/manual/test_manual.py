"""Install Laminar in both ways, and run every command of the README, the docs and the help outside the checkout.

In a page, a command is an indented line that runs `laminar`, and MODEL stands for a small model. After `$ `, the lines
below are its output. What is installed is what has been committed.
"""

import os
import re
import signal
import subprocess
import tarfile
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMMAND = re.compile(r"^ +(\$ )?((?:.*\| )?laminar [a-z].*)\n", re.MULTILINE)


def cargo(*args, cwd=ROOT):
    subprocess.run(["cargo", *map(str, args), "--quiet", "--target-dir", TARGET], cwd=cwd, check=True)


class Manual(unittest.TestCase):
    def setUp(self):
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="laminar é ")))
        for name in ["tests", "README.md"]:
            (self.home / name).symlink_to(ROOT / name)
        path = f"{self.home / 'bin'}{os.pathsep}{os.environ['PATH']}"
        self.env = {**os.environ, "PATH": path, "XDG_CONFIG_HOME": str(self.home / "config")}

    def shell(self, line):
        if line.startswith("laminar serve") and "--help" not in line:
            return self.serve(line)
        command = ["bash", "-o", "pipefail", "-c", line]
        done = subprocess.run(command, cwd=self.home, env=self.env, input="Hi\n", capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def serve(self, line):
        # Any free port, in place of one that may be taken.
        line = re.sub(r" --port \d+| +#.*", "", line)
        command = ["bash", "-c", f"exec {line} --port 0"]
        with subprocess.Popen(command, cwd=self.home, env=self.env, stderr=subprocess.PIPE, text=True) as server:
            listens = any(said.startswith("listening on") for said in server.stderr)
            server.send_signal(signal.SIGTERM)
            self.assertEqual((listens, server.wait(60)), (True, 0))

    def follow(self, page, text):
        """Runs the commands of a text in order, and gives their number."""
        commands = list(COMMAND.finditer(text))
        for command in commands:
            with self.subTest(page=page, command=command[2]):
                print(f"{page}: {command[2]}", flush=True)
                output = self.shell(command[2].replace("MODEL", MODEL))
                if command[1]:
                    shown = re.match(r"(?:    .*\n|\n)*", text[command.end() :])[0]
                    self.assertEqual(output.strip(), re.sub(r"^    ", "", shown, flags=re.MULTILINE).strip())
        return len(commands)

    def test_an_install_from_git_runs_every_command(self):
        cargo("install", "--git", ROOT.as_uri(), "--locked", "--root", self.home, cwd=self.home)
        pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
        self.assertGreater(sum(self.follow(page.name, page.read_text(encoding="utf-8")) for page in pages), 20)
        names = re.findall(r"^  ([a-z]+)  ", self.shell("laminar --help"), re.MULTILINE)
        self.assertIn("serve", names)
        for name in set(names) - {"help"}:
            self.assertGreater(self.follow("--help", self.shell(f"laminar {name} --help").split("Example:")[1]), 0)

    def test_the_packaged_crates_give_a_binary_that_runs(self):
        cargo("package", "--workspace", "--locked", "--no-verify")
        for crate in TARGET.glob("package/*.crate"):
            with tarfile.open(crate) as archive:
                archive.extractall(self.home / "crates", filter="data")
        # They stand in for the registry.
        crates = {path.name.rsplit("-", 1)[0]: path for path in (self.home / "crates").iterdir()}
        patches = [f"--config=patch.crates-io.{name}.path='{path}'" for name, path in crates.items()]
        cargo("install", "--path", crates["laminar"], "--root", self.home, *patches, cwd=self.home)
        self.assertIn("Paris", self.shell(f"laminar run {MODEL} -p 'What is the capital of France?' -n 16"))


if __name__ == "__main__":
    unittest.main()
