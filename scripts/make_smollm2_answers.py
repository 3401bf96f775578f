"""Write the ids and greedy answers that transformers gives for SmolLM2-135M-Instruct, which the tests compare with.

    pip install torch transformers==5.27.1
    python make_smollm2_answers.py ../tests/fixtures/smollm2.json

The model runs in float64, so that the answers owe nothing to one library's order of additions.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
import transformers as tf

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 32
PROMPTS = [
    "Why is the sky blue?",
    "Write a long review of a café in Zürich that serves crème brûlée and piña colada.",
    "Write a story about these: 🦊🌧️👩‍🚀",
    "Explain step by step how to add 1234567 and 89.05.",
    "Review this code:\n\n### main.py\ndef f(x):\n\treturn  x**2  # 平方",
    # This answer is short, and so ends with an end token.
    "What is the capital of France?",
]


def case(model: Any, tokenizer: Any, prompt: str) -> dict[str, object]:
    messages = [{"role": "user", "content": prompt}]
    chat = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    answer = model.generate(**chat, do_sample=False, max_new_tokens=TOKENS)[0, chat.input_ids.shape[1] :].tolist()
    return {
        "prompt": prompt,
        "raw_ids": tokenizer(prompt).input_ids,
        "chat_ids": chat.input_ids[0].tolist(),
        "answer_ids": answer,
        "answer": tokenizer.decode(answer, skip_special_tokens=True),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    tokenizer = tf.AutoTokenizer.from_pretrained(MODEL)
    model = tf.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float64)
    cases = ",\n".join(json.dumps(case(model, tokenizer, prompt), ensure_ascii=False) for prompt in PROMPTS)
    out.write_text(f'{{"transformers": "{tf.__version__}", "cases": [\n{cases}\n]}}\n', encoding="utf-8")


if __name__ == "__main__":
    main()
