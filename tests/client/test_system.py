"""The command on whatever system this is: its answers, its chat, its server and its files. It needs only Python.

cargo build --release && python tests/client/test_system.py

LAMINAR_BINARY may be a script that runs another system's binary under Wine or qemu, so paths are relative.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
import unittest
import urllib.error
import urllib.request
from pathlib import Path

from binary import BINARY, ROOT

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = json.loads((ROOT / "tests/fixtures/smollm2.json").read_text(encoding="utf-8"))["cases"]
GREEDY = ["--temp", "0", "--numerics", "exact", "-c", "512"]
TINY = "modèle 模型"


class System(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        shutil.copytree(ROOT / "tests/fixtures/llama", self.folder / TINY)

    def laminar(self, *arguments, typed=""):
        done = subprocess.run([BINARY, *arguments], input=typed.encode(), capture_output=True, cwd=self.folder)
        self.assertEqual(done.returncode, 0, done.stderr.decode())
        return done.stdout.decode()

    def test_run_gives_the_greedy_answers_that_transformers_does(self):
        for case in CASES[:2]:
            answer = self.laminar("run", MODEL, "-p", case["prompt"], "-n", "32", *GREEDY)
            self.assertEqual(answer, case["answer"] + "\n")

    def test_chat_answers_a_line_as_run_does(self):
        expected = self.laminar("run", TINY, "Grüß dich", "-n", "12", *GREEDY).strip()
        self.assertTrue(expected)
        self.assertIn(expected, self.laminar("chat", TINY, "-n", "12", *GREEDY, typed="Grüß dich\r\n"))

    def test_a_bundle_can_be_written_again_and_answers_as_its_checkpoint_does(self):
        for _ in range(2):
            self.laminar("compile", TINY, "-o", "bundle", "--numerics", "exact", "-c", "512")
        answers = [self.laminar("run", model, "Hello", "-n", "12", *GREEDY) for model in [TINY, "bundle"]]
        self.assertEqual(answers[0], answers[1])

    def test_batch_labels_each_row(self):
        (self.folder / "in.csv").write_bytes(b"id,text\r\n1,the cat\r\n2,a song\r\n")
        self.laminar("batch", TINY, "-i", "in.csv", "-o", "out.jsonl", "-p", "{text}", "--labels", "yes,no")
        self.assertEqual(len((self.folder / "out.jsonl").read_bytes().splitlines()), 2)

    def test_serve_answers_only_with_the_key(self):
        expected = self.laminar("run", TINY, "Hello", "-n", "12", *GREEDY).removesuffix("\n")
        command = [BINARY, "serve", TINY, "--port", "0", "--numerics", "exact", "-c", "512"]
        keyed = os.environ | {"LAMINAR_API_KEY": "trial"}
        with subprocess.Popen(command, stderr=subprocess.PIPE, cwd=self.folder, env=keyed) as server:
            try:
                addresses = (re.search(r"http://[\d.]+:\d+", line.decode()) for line in server.stderr)
                url = next(filter(None, addresses))[0] + "/v1/chat/completions"
                body = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 12, "temperature": 0}

                def post(key):
                    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
                    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
                    with urllib.request.urlopen(request) as reply:
                        return json.load(reply)["choices"][0]["message"]["content"]

                self.assertEqual(post("trial"), expected)
                self.assertRaisesRegex(urllib.error.HTTPError, "401", post, "wrong")
            finally:
                server.terminate()


if __name__ == "__main__":
    unittest.main()
