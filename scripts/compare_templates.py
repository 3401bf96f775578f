"""Renders conversations through real chat templates, with transformers and with Laminar, and compares the bytes.

    python scripts/compare_templates.py path/to/llama.cpp/models/templates [NAME...]

Each NAME is part of a file's name; with none, every `.jinja` file is used. It fails if a rendering differs, or if a
prompt does although transformers neither raises nor drops any of the conversation. Templates print the date, so a run
across midnight may differ.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

Json = dict[str, Any]

TOKENS = {"bos_token": "<BOS>", "eos_token": "<EOS>"}
# Each text has a word of this form, which shows whether it reached the prompt.
MARK = re.compile(r"[Mm]ark_[a-z]+")
ODD = 'naïve 東京 🦙 👩\u200d🔬 e\u0301\u00a0x < 3 & it\'s "so" \\ {{ 1 }}\r\n\ttab'


def tool(name: str, description: str, properties: Json) -> Json:
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def say(role: str, content: str, thought: str = "") -> Json:
    # Templates read one key or the other.
    return {"role": role, "content": content} | ({"reasoning_content": thought, "thinking": thought} if thought else {})


def exchange(calls: list[tuple[str, Json]], content: str = "", thought: str = "", first: int = 0) -> list[Json]:
    """An answer that makes these calls, and their results."""
    made, results = [], []
    for index, (name, arguments) in enumerate(calls, first):
        identity, text = f"call{index:05}", json.dumps(arguments, ensure_ascii=False)
        made.append({"id": identity, "type": "function", "function": {"name": name, "arguments": text}})
        result = json.dumps({"found": f"Mark_result{'abc'[index]} é"}, ensure_ascii=False)
        results.append(say("tool", result) | {"tool_call_id": identity, "name": name})
    return [say("assistant", content, thought) | {"tool_calls": made}, *results]


WEATHER = tool("mark_weather", "Gives the weather.", {"city": {"type": "string", "description": "A city."}})
CLOCK = tool("mark_clock", "Gives the time.", {})
SEARCH = tool(
    "mark_search",
    f"Searches. Mark_about {ODD}",
    {
        "z": {"type": "string", "description": ODD, "enum": ["it's", "é"], "default": "é"},
        "a": {"type": "integer", "description": "How many.", "minimum": 1, "default": 10},
        "cut": {"type": "number", "description": "A score.", "maximum": 1.0, "multipleOf": 1e-05},
        "exact": {"type": "boolean", "description": "No guesses.", "default": False},
        "tags": {"type": "array", "description": "Tags.", "items": {"type": "string"}},
        "any": {"type": "array", "description": "Anything."},
        "page": {"type": ["integer", "string"], "description": "A page.", "default": None},
        "near": {"type": "object", "properties": {"x": {"type": "number"}}, "required": ["x"]},
        "by": {"description": "An order.", "oneOf": [{"type": "string"}, {"type": "integer"}]},
    },
)
TOOLS = [WEATHER, CLOCK]
SYSTEM, USER = say("system", "Be brief. Mark_system"), say("user", "Is it warm? Mark_question")
ANSWER, AGAIN = say("assistant", "Yes. Mark_answer"), say("user", "And now? Mark_again")
OSLO, ROME = ("mark_weather", {"city": "Mark_oslo"}), ("mark_weather", {"city": "Mark_rome"})
RICH = {"z": f"Mark_rich {ODD}", "a": 7, "cut": 0.5, "exact": True, "tags": ["it's"], "page": None, "near": {"x": 1.0}}

# A name, the messages, the tools and the template's variables.
CONVERSATIONS: list[tuple[str, list[Json], list[Json], Json]] = [
    ("plain", [USER], [], {}),
    ("system", [SYSTEM, USER], [], {}),
    ("turns", [SYSTEM, USER, ANSWER, AGAIN], [], {}),
    ("odd text", [say("system", f" {ODD}\n"), say("user", f"\n{ODD} "), say("assistant", f"{ODD}\x1f"), AGAIN], [], {}),
    ("late system", [SYSTEM, USER, ANSWER, say("system", "Be kind. Mark_late"), AGAIN], [], {}),
    ("two users", [USER, AGAIN], [], {}),
    ("thinking on", [USER], [], {"enable_thinking": True, "thinking": True, "reasoning_effort": "high"}),
    ("thinking off", [SYSTEM, USER], [], {"enable_thinking": False, "thinking": False}),
    ("reasoning", [USER, say("assistant", "Yes. Mark_answer", "Hm. Mark_thought"), AGAIN], [], {}),
    ("inline reasoning", [USER, say("assistant", "<think>\nHm.\n</think>\n\nYes. Mark_answer"), AGAIN], [], {}),
    ("tools", [USER], TOOLS, {}),
    ("tools and system", [SYSTEM, USER], TOOLS, {"enable_thinking": False}),
    ("rich tool", [USER], [SEARCH], {}),
    ("nullable", [USER], [tool("mark_page", "Turns.", {"to": {"type": ["integer", "null"]}})], {}),
    ("call", [SYSTEM, USER, *exchange([OSLO])], TOOLS, {}),
    ("empty call", [USER, *exchange([("mark_clock", {})])], TOOLS, {}),
    ("rich call", [USER, *exchange([("mark_search", RICH)])], [SEARCH], {}),
    ("two calls", [USER, *exchange([OSLO, ROME])], TOOLS, {}),
    ("call with text", [USER, *exchange([OSLO], content="I will look. Mark_aside")], TOOLS, {}),
    ("call with reasoning", [USER, *exchange([OSLO], thought="Hm. Mark_thought")], TOOLS, {"enable_thinking": True}),
    ("two rounds", [SYSTEM, USER, *exchange([OSLO]), ANSWER, AGAIN, *exchange([ROME], first=1)], TOOLS, {}),
]


def spellings(messages: list[Json]) -> list[list[Json]]:
    """Templates take arguments as text or as an object, and empty content or none, which is what a null becomes."""
    found = []
    for as_object, bare in [(False, False), (False, True), (True, True), (True, False)]:
        copy = json.loads(json.dumps(messages))
        for message in copy:
            for call in message.get("tool_calls", []):
                if as_object:
                    call["function"]["arguments"] = json.loads(call["function"]["arguments"])
                if bare and message.get("content") == "":
                    del message["content"]
        if copy not in found:
            found.append(copy)
    return found


def cases(source: str) -> list[Json]:
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), chat_template=source, **TOKENS)

    def render(messages: list[Json], tools: list[Json], variables: Json) -> Any:
        try:
            return tokenizer.apply_chat_template(
                messages, tools=tools or None, add_generation_prompt=True, tokenize=False, **variables
            )
        except Exception:  # A template can raise any of Python's errors.
            return None

    return [
        {
            "name": name,
            "tools": tools,
            "variables": variables,
            "marks": MARK.findall(json.dumps([messages, tools])),
            "spellings": [{"messages": it, "text": render(it, tools, variables)} for it in spellings(messages)],
        }
        for name, messages, tools, variables in CONVERSATIONS
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.glob("*.jinja"))
    paths = [path for path in paths if any(name in path.name for name in arguments.names or [""])]
    sources = {path.stem: path.read_bytes().decode("utf-8-sig") for path in paths}
    templates = [{"name": name, "source": it, "tokens": TOKENS, "cases": cases(it)} for name, it in sources.items()]
    print(f"{len(templates)} templates, {len(CONVERSATIONS)} conversations", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "cases.json")
        file.write_text(json.dumps(templates))
        test = [
            "cargo",
            "test",
            "-q",
            "-p",
            "laminar-text",
            "--lib",
            "real_templates",
            "--",
            "--ignored",
            "--nocapture",
        ]
        environment = os.environ | {"LAMINAR_TEMPLATE_CASES": str(file)}
        return subprocess.run(test, cwd=Path(__file__).parent.parent, env=environment, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
