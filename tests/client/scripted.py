"""Writes a tiny checkpoint that recites fixed answers, since no small model reasons and calls tools reliably."""

import json
import struct
from array import array
from itertools import pairwise
from pathlib import Path

from binary import ROOT

FIXTURE = ROOT / "tests/fixtures/llama"
HIDDEN = 64
END = 2


def write(folder: Path, template: str, scripts: list[list[str]], ctx: int = 4096) -> None:
    """Each script is a list of tokens, no two alike. After any of them the model says the next, and then it ends.

    So the template picks an answer by ending the prompt with a script's first token.
    """
    tokenizer = json.loads((FIXTURE / "tokenizer.json").read_text(encoding="utf-8"))
    vocab = len(tokenizer["model"]["vocab"])
    successors = {}
    for script in scripts:
        ids = range(vocab, vocab + len(script))
        vocab += len(script)
        for token, text in zip(ids, script, strict=True):
            tokenizer["added_tokens"].append(
                tokenizer["added_tokens"][0] | {"id": token, "content": text, "special": False}
            )
        successors |= pairwise([*ids, END])

    # The layer adds nothing, so each token's embedding alone picks the next. Direction 0 is for all other tokens.
    embedding = [0.0] * (vocab * HIDDEN)
    head = [0.0] * (vocab * HIDDEN)
    directions = {token: direction for direction, token in enumerate(successors, 1)}
    for token in range(vocab):
        direction = directions.get(token, 0)
        embedding[token * HIDDEN + direction] = 1.0
        head[successors.get(token, END) * HIDDEN + direction] = 8.0
    tensors = {"model.embed_tokens": ([vocab, HIDDEN], embedding), "lm_head": ([vocab, HIDDEN], head)}
    for name in ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]:
        tensors[f"model.{name}"] = ([HIDDEN], [1.0] * HIDDEN)
    for name in ["self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"]:
        tensors[f"model.layers.0.{name}_proj"] = ([HIDDEN, HIDDEN], [0.0] * HIDDEN**2)

    config = json.loads((FIXTURE / "config.json").read_text(encoding="utf-8"))
    config |= {"vocab_size": vocab, "max_position_embeddings": ctx, "num_hidden_layers": 1, "intermediate_size": HIDDEN}
    config |= {"head_dim": HIDDEN, "num_attention_heads": 1, "num_key_value_heads": 1}
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer), encoding="utf-8")
    (folder / "tokenizer_config.json").write_bytes((FIXTURE / "tokenizer_config.json").read_bytes())
    (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    (folder / "model.safetensors").write_bytes(safetensors(tensors))


def safetensors(tensors: dict[str, tuple[list[int], list[float]]]) -> bytes:
    header = {}
    data = b""
    for name, (shape, values) in tensors.items():
        start = len(data)
        data += array("f", values).tobytes()
        header[f"{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": [start, len(data)]}
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    return struct.pack("<Q", len(encoded)) + encoded + data
