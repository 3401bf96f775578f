"""Real embedding models and a reranker, against what was recorded from sentence-transformers 6.3, and the example.

cargo build --release && python tests/client/test_retrieval.py
"""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from binary import BINARY, ROOT
from openai import NotFoundError, OpenAI

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
RECORDED = json.loads((ROOT / "tests/fixtures/minilm.json").read_text(encoding="utf-8"))
NOTES = {
    "garden.md": "The tomatoes in the garden need water every second day.",
    "pets.txt": "Our cat is called Biscuit. She sleeps on the radiator.",
    "car.md": "The car's tyres were changed in March, at the garage by the river.",
    "bread.md": "Bake the bread for forty minutes in a hot oven.",
}


class Retrieval(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        command = [BINARY, "serve", CHAT, RERANKER, *RECORDED["first_values"], "--port", "0", "--log", "off"]
        server = cls.enterClassContext(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        cls.addClassCleanup(server.terminate)
        cls.url = next(line.split()[-1] for line in server.stderr if line.startswith("listening on"))
        cls.client = cls.enterClassContext(OpenAI(base_url=cls.url, api_key="none"))

    def assert_near(self, found, expected):
        self.assertLess(max(abs(a - b) for a, b in zip(found, expected, strict=True)), 1e-3)

    def test_vectors_are_those_of_sentence_transformers(self):
        for model, expected in RECORDED["first_values"].items():
            reply = self.client.embeddings.create(model=model, input=RECORDED["texts"])
            for entry, first_values in zip(reply.data, expected, strict=True):
                self.assertEqual(len(entry.embedding), 384)
                self.assert_near(entry.embedding[:len(first_values)], first_values)

    def test_scores_are_too(self):
        body = {"model": RERANKER, "query": RECORDED["query"], "documents": list(filter(None, RECORDED["texts"]))}
        results = self.client.post("/rerank", body=body, cast_to=dict[str, object])["results"]
        in_order = sorted(results, key=lambda result: result["index"])
        self.assert_near([result["relevance_score"] for result in in_order], RECORDED["scores"])

    def test_an_unknown_model_is_not_found(self):
        with self.assertRaisesRegex(NotFoundError, RERANKER):
            self.client.embeddings.create(model="text-embedding-3-small", input="a")

    def test_the_example_answers_from_the_right_file(self):
        with tempfile.TemporaryDirectory() as folder:
            for name, text in NOTES.items():
                Path(folder, name).write_text(text, encoding="utf-8")
            example = [sys.executable, ROOT / "scripts/ask_folder.py", "--url", self.url]
            answer = subprocess.check_output([*example, folder, "What is our cat called?"], text=True)
        self.assertIn("Biscuit", answer)
        self.assertIn("Sources: pets.txt", answer)


if __name__ == "__main__":
    unittest.main()
