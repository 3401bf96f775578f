"""OpenAI's and Anthropic's own clients against the three APIs of `laminar serve`.

pip install openai anthropic
cargo build --release && python tests/client/test_agents.py
"""

import itertools
import json
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Literal

import anthropic
import openai
import pydantic
import scripted
from binary import BINARY

TEMPLATE = Path(__file__).resolve().parent / "tools.jinja"
QUESTION = {"role": "user", "content": "How is the weather in Paris?"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": "weather", "description": "Looks outside.", "parameters": SCHEMA}
CHAT_TOOLS = [{"type": "function", "function": FUNCTION}]
RESPONSES_TOOLS = [{"type": "function", **FUNCTION, "strict": False}]
MESSAGES_TOOLS = [{"name": "weather", "description": "Looks outside.", "input_schema": SCHEMA}]

THOUGHT = ["I need", " the forecast", " first."]
CALL = ["<tool_call>", '\n{"name": "weather", ', '"arguments": {"city"', ': "Paris"}}\n', "</tool_call>"]
PATCH = '<tool_call>\n{"name": "files.patch", "arguments": {"input": "-a\\n+\\"b\\""}}\n</tool_call>'
SCRIPTS = [
    ["<ask>", "<think>", *THOUGHT, "</think>", "Let me look.", *CALL],
    ["<tell>", "It is", " sunny", " in Paris."],
    ["<edit>", PATCH],
]
# The model tells the weather only if the last message has it, so a result that is lost makes it ask again.
CUES = """<|im_start|>assistant
{%- if 'sunny' in messages[-1].content %}<tell>
{%- elif tools and tools[0].function.name == 'files.patch' %}<edit>
{%- elif enable_thinking is false %}<think></think>
{%- else %}<ask>
{%- endif %}"""


class Capital(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]


class Served(unittest.TestCase):
    @classmethod
    def serve(cls, model, *flags):
        command = [BINARY, "serve", model, "--port", "0", "--api-key", "sesame", "--log", "off", *flags]
        server = cls.enterClassContext(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        cls.addClassCleanup(server.terminate)
        url = next(line.split()[-1] for line in server.stderr if line.startswith("listening on"))
        # The clients then check every reply and event against their own types.
        options = {"api_key": "sesame", "max_retries": 0, "_strict_response_validation": True}
        cls.openai = cls.enterClassContext(
            openai.OpenAI(base_url=url, http_client=openai.DefaultHttpxClient(trust_env=False), **options)
        )
        cls.anthropic = cls.enterClassContext(
            anthropic.Anthropic(
                base_url=url.removesuffix("/v1"), http_client=anthropic.DefaultHttpxClient(trust_env=False), **options
            )
        )

    def chat(self, streamed, **fields):
        if not streamed:
            return self.openai.chat.completions.create(model="any", **fields)
        with self.openai.chat.completions.stream(
            model="any", stream_options={"include_usage": True}, **fields
        ) as stream:
            return stream.until_done().current_completion_snapshot

    def response(self, streamed, **fields):
        if not streamed:
            return self.openai.responses.create(model="any", **fields)
        with self.openai.responses.stream(model="any", **fields) as stream:
            events = list(stream)
        text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
        self.assertEqual(text, events[-1].response.output_text)
        return events[-1].response

    def message(self, streamed, max_tokens=100, **fields):
        if not streamed:
            return self.anthropic.messages.create(model="any", max_tokens=max_tokens, **fields)
        with self.anthropic.messages.stream(model="any", max_tokens=max_tokens, **fields) as stream:
            return stream.get_final_message()


def distinct_types(events):
    return [kind for kind, _ in itertools.groupby(event.type for event in events)]


class Scripted(Served):
    @classmethod
    def setUpClass(cls):
        folder = cls.enterClassContext(tempfile.TemporaryDirectory())
        turns = TEMPLATE.read_text(encoding="utf-8").split("<|im_start|>assistant")[0]
        scripted.write(Path(folder), turns + CUES, SCRIPTS)
        cls.serve(folder, "--threads", "1")

    def test_a_tool_loop_on_chat_completions(self):
        for streamed in [False, True]:
            (choice,) = self.chat(streamed, messages=[QUESTION], tools=CHAT_TOOLS).choices
            (call,) = choice.message.tool_calls
            self.assertEqual(
                (choice.finish_reason, json.loads(call.function.arguments)), ("tool_calls", {"city": "Paris"})
            )
            result = {"role": "tool", "tool_call_id": call.id, "content": "sunny"}
            (choice,) = self.chat(streamed, messages=[QUESTION, choice.message, result], tools=CHAT_TOOLS).choices
            self.assertEqual((choice.finish_reason, choice.message.content), ("stop", "It is sunny in Paris."))

    def test_a_tool_loop_on_responses_with_and_without_the_store(self):
        for streamed in [False, True]:
            first = self.response(streamed, input=[QUESTION], tools=RESPONSES_TOOLS)
            reasoning, _, call = first.output
            self.assertEqual((reasoning.content[0].text, first.output_text), ("".join(THOUGHT), "Let me look."))
            self.assertEqual((call.name, json.loads(call.arguments)), ("weather", {"city": "Paris"}))
            self.assertEqual(first.usage.output_tokens_details.reasoning_tokens, len(THOUGHT))
            result = {"type": "function_call_output", "call_id": call.call_id, "output": "sunny"}
            references = [{"type": "item_reference", "id": item.id} for item in first.output]
            ways = [
                {"input": [QUESTION, *first.output, result], "store": False},
                {"input": [result], "previous_response_id": first.id},
                {"input": [QUESTION, *references, result]},
            ]
            lasts = [self.response(streamed, tools=RESPONSES_TOOLS, **way) for way in ways]
            for last in lasts:
                self.assertEqual((last.status, last.output_text), ("completed", "It is sunny in Paris."))
                self.assertEqual(last.usage.input_tokens, lasts[0].usage.input_tokens)
            self.assertGreater(lasts[-1].usage.input_tokens_details.cached_tokens, first.usage.input_tokens)

    def test_a_tool_loop_on_messages(self):
        for streamed in [False, True]:
            first = self.message(streamed, messages=[QUESTION], tools=MESSAGES_TOOLS)
            thinking, text, call = first.content
            self.assertEqual((thinking.thinking, text.text), ("".join(THOUGHT), "Let me look."))
            self.assertEqual((first.stop_reason, call.name, call.input), ("tool_use", "weather", {"city": "Paris"}))
            result = {"type": "tool_result", "tool_use_id": call.id, "content": "sunny"}
            messages = [
                QUESTION,
                {"role": "assistant", "content": first.content},
                {"role": "user", "content": [result]},
            ]
            last = self.message(streamed, messages=messages, tools=MESSAGES_TOOLS)
            self.assertEqual((last.stop_reason, last.content[0].text), ("end_turn", "It is sunny in Paris."))
            counted = self.anthropic.messages.count_tokens(model="any", messages=messages, tools=MESSAGES_TOOLS)
            self.assertGreater(last.usage.cache_read_input_tokens, 0)
            self.assertEqual(last.usage.input_tokens + last.usage.cache_read_input_tokens, counted.input_tokens)

    def test_the_events_of_a_response_come_in_order(self):
        events = list(self.openai.responses.create(model="any", input=[QUESTION], tools=RESPONSES_TOOLS, stream=True))
        expected = ["created", "in_progress"]
        for text in ["reasoning_text", "output_text"]:
            expected += ["output_item.added", "content_part.added", f"{text}.delta", f"{text}.done"]
            expected += ["content_part.done", "output_item.done"]
        expected += ["output_item.added", "function_call_arguments.delta", "function_call_arguments.done"]
        expected += ["output_item.done", "completed"]
        self.assertEqual(distinct_types(events), [f"response.{name}" for name in expected])
        self.assertEqual([event.sequence_number for event in events], list(range(len(events))))
        output = events[-1].response.output
        self.assertEqual([event.item for event in events if event.type == "response.output_item.done"], output)
        deltas = ["", "", ""]
        for event in events:
            if event.type.endswith(".delta"):
                self.assertEqual(event.item_id, output[event.output_index].id)
                deltas[event.output_index] += event.delta
        self.assertEqual(deltas, ["".join(THOUGHT), "Let me look.", '{"city": "Paris"}'])

    def test_the_events_of_a_message_come_in_order(self):
        fields = {"model": "any", "max_tokens": 100, "messages": [QUESTION], "tools": MESSAGES_TOOLS}
        events = self.anthropic.messages.create(stream=True, **fields)
        block = ["content_block_start", "content_block_delta", "content_block_stop"]
        self.assertEqual(distinct_types(events), ["message_start", *block * 3, "message_delta", "message_stop"])

    def test_a_custom_tool_in_a_namespace(self):
        grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
        patch = {"type": "custom", "name": "patch", "format": grammar}
        tools = [
            {"type": "web_search"},
            {"type": "namespace", "name": "files", "description": "Edits.", "tools": [patch]},
        ]
        for streamed in [False, True]:
            (call,) = self.response(streamed, input="Edit it.", tools=tools).output
            self.assertEqual((call.type, call.namespace, call.name), ("custom_tool_call", "files", "patch"))
            self.assertEqual(call.input, '-a\n+"b"')

    def test_reasoning_has_a_budget_and_a_switch(self):
        fields = {"input": [QUESTION], "tools": RESPONSES_TOOLS}
        reasoning, *rest = self.response(False, reasoning={"max_tokens": 2}, **fields).output
        self.assertEqual((reasoning.content[0].text, len(rest)), ("".join(THOUGHT[:2]), 2))
        output = self.response(False, reasoning={"effort": "none"}, **fields).output
        self.assertEqual([item.type for item in output], ["message", "function_call"])

        fields = {"messages": [QUESTION], "tools": MESSAGES_TOOLS}
        thinking, *rest = self.message(False, thinking={"type": "enabled", "budget_tokens": 2}, **fields).content
        self.assertEqual((thinking.thinking, len(rest)), ("".join(THOUGHT[:2]), 2))
        content = self.message(False, thinking={"type": "disabled"}, **fields).content
        self.assertEqual([block.type for block in content], ["text", "tool_use"])

    def test_limits_and_stop_sequences_say_why_an_answer_ended(self):
        for streamed in [False, True]:
            # The ninth token is in the middle of the arguments.
            cut = self.response(streamed, input=[QUESTION], tools=RESPONSES_TOOLS, max_output_tokens=9)
            self.assertEqual((cut.status, cut.incomplete_details.reason), ("incomplete", "max_output_tokens"))
            cut = self.message(streamed, messages=[QUESTION], tools=MESSAGES_TOOLS, max_tokens=9)
            self.assertEqual((cut.stop_reason, cut.usage.output_tokens), ("max_tokens", 9))
            # The first is only in the reasoning, and the second comes later than the third in the same token.
            stopped = self.message(streamed, messages=[QUESTION], stop_sequences=["need", "look", " me"])
            self.assertEqual((stopped.stop_reason, stopped.stop_sequence), ("stop_sequence", " me"))
            self.assertEqual(stopped.content[-1].text, "Let")

    def test_errors_raise_each_client_s_own_exceptions(self):
        with self.assertRaises(anthropic.AuthenticationError) as caught:
            self.anthropic.with_options(api_key="wrong").messages.count_tokens(model="any", messages=[QUESTION])
        self.assertEqual(caught.exception.body["error"]["type"], "authentication_error")
        with self.assertRaisesRegex(anthropic.BadRequestError, "prompt is too long"):
            self.message(True, messages=[{"role": "user", "content": "word " * 5000}])
        with self.assertRaises(openai.BadRequestError) as caught:
            self.response(True, input="word " * 5000)
        self.assertEqual((caught.exception.code, caught.exception.param), ("context_length_exceeded", "input"))


class SmolLM2(Served):
    @classmethod
    def setUpClass(cls):
        cls.serve("HuggingFaceTB/SmolLM2-135M-Instruct", "--ctx", "512")

    def test_one_conversation_gives_one_text_through_all_three(self):
        system = "Answer in one sentence."
        turns = [
            {"role": "user", "content": "What is the capital of France?"},
            {"role": "assistant", "content": "The capital of France is Paris."},
            {"role": "user", "content": "And of Italy?"},
        ]
        greedy = {"extra_body": {"temperature": 0}}
        texts = []
        for streamed in [False, True]:
            chat = self.chat(
                streamed, messages=[{"role": "system", "content": system}, *turns], max_tokens=20, **greedy
            )
            response = self.response(streamed, instructions=system, input=turns, max_output_tokens=20, **greedy)
            message = self.message(streamed, system=system, messages=turns, max_tokens=20, **greedy)
            texts += [chat.choices[0].message.content, response.output_text, message.content[0].text]
        self.assertIn("Rome", texts[0])
        self.assertEqual(texts, [texts[0]] * 6)

    def test_a_schema_holds_on_responses_and_messages(self):
        question = [{"role": "user", "content": "What is the capital of France?"}]
        response = self.openai.responses.parse(model="any", input=question, text_format=Capital, temperature=0)
        self.assertIsInstance(response.output_parsed, Capital)
        message = self.anthropic.messages.parse(
            model="any", max_tokens=60, messages=question, output_format=Capital, extra_body={"temperature": 0}
        )
        self.assertIsInstance(message.parsed_output, Capital)


if __name__ == "__main__":
    unittest.main()
