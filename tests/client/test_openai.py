"""OpenAI's own client against `laminar serve`, on SmolLM2-135M-Instruct.

pip install openai
cargo build --release && python tests/client/test_openai.py
"""

import json
import subprocess
import unittest
from pathlib import Path
from typing import Literal

import openai
import pydantic
from binary import BINARY

HERE = Path(__file__).resolve().parent
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


class Capital(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]
    is_large: bool


class Client(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.server = subprocess.Popen(
            [
                BINARY,
                "serve",
                "HuggingFaceTB/SmolLM2-135M-Instruct",
                "--port",
                "0",
                "--api-key",
                "sesame",
                "--ctx",
                "512",
                "--chat-template",
                HERE / "tools.jinja",
                "--draft",
                "ngram",
                "--log",
                "off",
            ],
            stderr=subprocess.PIPE,
            text=True,
        )
        url = next(line.split()[-1] for line in cls.server.stderr if line.startswith("listening on"))
        cls.client = openai.OpenAI(
            base_url=url, api_key="sesame", max_retries=0, http_client=openai.DefaultHttpxClient(trust_env=False)
        )

    @classmethod
    def tearDownClass(cls):
        cls.client.close()
        cls.server.terminate()
        assert (cls.server.communicate(timeout=60)[1], cls.server.returncode) == ("", 0)

    def chat(self, how="create", **fields):
        fields = {"model": "any", "messages": QUESTION, "temperature": 0, "max_completion_tokens": 60} | fields
        return getattr(self.client.chat.completions, how)(**fields)

    def test_models(self):
        (model,) = self.client.models.list()
        self.assertEqual(self.client.models.retrieve(model.id).id, "HuggingFaceTB/SmolLM2-135M-Instruct")

    def test_a_chat_its_stream_and_its_next_turn(self):
        whole = self.chat()
        message = whole.choices[0].message
        self.assertIn("Paris", message.content)
        *chunks, last = self.chat(stream=True, stream_options={"include_usage": True})
        self.assertEqual("".join(chunk.choices[0].delta.content or "" for chunk in chunks), message.content)
        self.assertEqual((last.choices, last.usage.total_tokens), ([], whole.usage.total_tokens))
        later = self.chat(messages=[*QUESTION, message, {"role": "user", "content": "And of Italy?"}])
        self.assertIn("Rome", later.choices[0].message.content)
        self.assertGreaterEqual(later.usage.prompt_tokens_details.cached_tokens, whole.usage.prompt_tokens)

    def test_several_choices_stream_as_they_are_given_whole(self):
        for seed in range(8):
            fields = {"n": 3, "temperature": 1, "seed": seed, "logprobs": True, "max_completion_tokens": 8}
            with self.chat("stream", **fields) as stream:
                stream.until_done()
                streamed = stream.current_completion_snapshot.choices
            for found, whole in zip(streamed, self.chat(**fields).choices, strict=True):
                self.assertEqual((found.index, found.message.content), (whole.index, whole.message.content))
                self.assertEqual(found.logprobs.content, whole.logprobs.content)

    def test_a_stop_string(self):
        (choice,) = self.chat(stop="Par").choices
        self.assertEqual(choice.message.content, self.chat().choices[0].message.content.split("Par")[0])
        self.assertEqual(choice.finish_reason, "stop")

    def test_a_schema(self):
        self.assertIsInstance(self.chat("parse", response_format=Capital).choices[0].message.parsed, Capital)

    def test_a_tool_call_and_its_result(self):
        tools = [openai.pydantic_function_tool(Capital, name="record")]
        with self.chat("stream", tools=tools, tool_choice="required", parallel_tool_calls=False) as stream:
            (choice,) = stream.get_final_completion().choices
        (call,) = choice.message.tool_calls
        self.assertEqual((choice.finish_reason, call.function.name), ("tool_calls", "record"))
        self.assertIsInstance(call.function.parsed_arguments, Capital)
        result = {"role": "tool", "tool_call_id": call.id, "content": "recorded"}
        self.assertTrue(self.chat(tools=tools, messages=[*QUESTION, choice.message, result]).choices)

    def test_several_streamed_calls_have_their_own_indices_and_ids(self):
        tools = [
            {
                "type": "function",
                "function": {
                    "name": "record",
                    "parameters": Capital.model_json_schema() | {"additionalProperties": False},
                },
            }
        ]
        # With the end tokens out of reach, calls follow one another up to the limit.
        with self.chat(
            "stream", tools=tools, tool_choice="required", logit_bias={"0": -100, "2": -100}, max_completion_tokens=150
        ) as stream:
            stream.until_done()
            first, second, *_ = stream.current_completion_snapshot.choices[0].message.tool_calls
        self.assertEqual((first.index, second.index), (0, 1))
        self.assertNotEqual(first.id, second.id)
        self.assertEqual(set(json.loads(second.function.arguments)), {"city", "is_large"})

    def test_logprobs(self):
        (choice,) = self.chat(logprobs=True, top_logprobs=3).choices
        tokens = choice.logprobs.content
        self.assertEqual(b"".join(bytes(token.bytes) for token in tokens).decode(), choice.message.content)
        for token in tokens:
            self.assertEqual(len(token.top_logprobs), 3)
            self.assertEqual(token.top_logprobs[0].logprob, token.logprob)
            self.assertLess(token.logprob, 0)

        def score(city):
            reply = self.client.completions.create(
                model="any", prompt=f"The capital of France is {city}", echo=True, logprobs=1, max_tokens=0
            )
            return reply.choices[0].logprobs.token_logprobs[-1]

        self.assertGreater(score("Paris"), score("Rome"))

    def test_errors(self):
        with self.assertRaises(openai.BadRequestError) as caught:
            self.chat(messages=[{"role": "user", "content": "word " * 600}])
        self.assertEqual((caught.exception.code, caught.exception.param), ("context_length_exceeded", "messages"))
        with self.assertRaises(openai.BadRequestError) as caught:
            self.chat(web_search_options={})
        self.assertEqual(caught.exception.param, "web_search_options")
        with self.assertRaises(openai.AuthenticationError):
            self.client.with_options(api_key="wrong").models.list()


if __name__ == "__main__":
    unittest.main()
