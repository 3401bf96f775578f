"""Give some of the tiny checkpoints a layer for multi-token prediction (MTP), with the logits that it should give.

    pip install torch transformers==5.27.1 gguf sentencepiece
    python make_mtp_fixtures.py FIXTURES [--seed N] [--llama-cpp PATH [--gguf FAMILY...]]

FIXTURES is the folder that make_fixtures.py wrote, and the results go to its folder `mtp`. To keep them small, the
layer is a copy of one of the model's own with its matrices negated, and only the four tensors around it are stored.

The arithmetic is that of section 2.2 of DeepSeek-V3's report, around the family's decoder layer from transformers. As
in llama.cpp, the hidden state is taken after the final norm, and the embedding comes first in the concatenation. With
several residual streams, the hidden state is all of them, as in llama.cpp for DeepSeek-V4 and in vLLM for Qwen4.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from make_fixtures import model_class, write_gguf
from safetensors.torch import load_file, save_file

# Which layer of each family is copied.
COPIED = {"qwen3_next": 3, "qwen3_5": 3, "qwen3_5_moe": 3, "deepseek_v3": 1, "deepseek_v32": 1, "glm4_moe": 1,
          "glm4_moe_lite": 1, "glm_moe_dsa": 1}
# For the families with several streams: that layer, the prefix of the modules around it and of its own, and the names
# of the two projections and of the norms.
WITH_STREAMS = {
    "qwen4": (3, "mtp.", "mtp.layers.0.", ["fc_embedding", "fc_hidden", "pre_fc_norm_embedding", "pre_fc_norm_hidden"]),
    "deepseek_v4": (0, "mtp.0.", "mtp.0.", ["e_proj", "h_proj", "enorm", "hnorm"]),
}
KEPT_LOGITS = 12


def negated(tensor: torch.Tensor) -> torch.Tensor:
    return -tensor if tensor.dim() > 1 else tensor


def reference_logits(model: Any, copied: int, around: list[torch.Tensor], tokens: torch.Tensor) -> torch.Tensor:
    """Turns `model` into its MTP layer, whose row i reads token i + 1 and hidden state i."""
    text = getattr(model.model, "language_model", model.model)
    hidden = text(input_ids=tokens, use_cache=False).last_hidden_state
    embedding_gains, hidden_gains, final_gains, merge = around

    def normed(x: torch.Tensor, gains: torch.Tensor) -> torch.Tensor:
        text.norm.weight.copy_(gains)
        return text.norm(x)

    both = [normed(text.embed_tokens(tokens[:, 1:]), embedding_gains), normed(hidden[:, :-1], hidden_gains)]
    merged = torch.cat(both, dim=-1) @ merge.to(hidden.dtype).T
    layer = text.layers[copied]
    layer.load_state_dict({name: negated(tensor) for name, tensor in layer.state_dict().items()})
    text.layers = torch.nn.ModuleList([layer])
    if layer_types := getattr(text.config, "layer_types", None):
        layer_types[0] = layer_types[copied]
    text.norm.weight.copy_(final_gains)
    return model.lm_head(text(inputs_embeds=merged, use_cache=False).last_hidden_state)[0]


def write_logits(path: Path, copied: str, prefix: str, logits: torch.Tensor) -> None:
    rounded = [[round(logit, 5) for logit in row[:KEPT_LOGITS]] for row in logits.tolist()]
    path.write_text(json.dumps({"copied": copied, "prefix": prefix, "logits": rounded}))


def write_with_streams(base: Path, out: Path) -> None:
    """The model runs twice: whole, and then as the copied layer alone, whose input a hook replaces."""
    copied, around, prefix, names = WITH_STREAMS[base.name]
    is_qwen = base.name == "qwen4"
    model = tf.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float64, experts_implementation="eager")
    text, width = model.model, model.config.hidden_size
    tokens = torch.tensor([json.loads(base.with_suffix(".golden.json").read_text())["tokens"]])
    outputs = []
    text.layers[-1].register_forward_hook(lambda _, __, output: outputs.append(output))
    text(input_ids=tokens, use_cache=False)
    hidden = outputs[0][:, :-1]

    spans = [width, hidden[0, 0].numel() if is_qwen else width]
    to_embedding, to_hidden = ((torch.randn(width, width) / width**0.5).bfloat16() for _ in range(2))
    gains = [((0.0 if is_qwen else 1.0) + 0.3 * torch.randn(span)).bfloat16() for span in spans]
    added = {f"{around}{name}.weight": tensor
             for name, tensor in zip(names, [to_embedding, to_hidden, *gains], strict=True)}

    def normed(x: torch.Tensor, stored: torch.Tensor) -> torch.Tensor:
        rows = torch.nn.functional.rms_norm(x.reshape(-1, len(stored)), stored.shape, eps=model.config.rms_norm_eps)
        return (rows * (stored.double() + is_qwen)).view(tokens.shape[1] - 1, -1, width)

    merged = normed(text.embed_tokens(tokens[:, 1:]), gains[0]) @ to_embedding.double().T
    merged = merged + normed(hidden, gains[1]) @ to_hidden.double().T

    layer = text.layers[copied]
    if not is_qwen:
        # It routes by scores, as the model's last layer does.
        weight, layer.mlp.gate, layer.mlp.is_hash = layer.mlp.gate.weight, text.layers[-1].mlp.gate, False
        layer.mlp.gate.weight = weight
        added[f"{prefix}ffn.gate.bias"] = layer.mlp.gate.e_score_correction_bias.bfloat16()
    # Its way out of the streams is the model's, with its matrices negated too.
    ending = ("hyper_connection_mixer.",) if is_qwen else ("hc_head.", "norm.")
    added |= {around + name.removeprefix("model."): negated(tensor)
              for name, tensor in load_file(base / "model.safetensors").items()
              if name.removeprefix("model.").startswith(ending)}
    for module in (layer, *(getattr(text, name[:-1]) for name in ending)):
        module.load_state_dict({name: negated(tensor) for name, tensor in module.state_dict().items()})
    save_file(added, out / f"{base.name}.safetensors")

    text.layers = torch.nn.ModuleList([layer])
    text.config.layer_types[0] = text.config.layer_types[copied]
    layer.register_forward_pre_hook(lambda _, inputs: (merged.view(hidden.shape), *inputs[1:]))
    logits = model(input_ids=tokens[:, 1:], use_cache=False).logits[0]
    write_logits(out / f"{base.name}.json", f"layers.{copied}.", prefix, logits)


def write(base: Path, out: Path, llama_cpp: Path | None) -> None:
    config = tf.AutoConfig.from_pretrained(base)
    model = model_class(config).from_pretrained(base, dtype=torch.float64, experts_implementation="eager")
    text_config = config.get_text_config()
    width = text_config.hidden_size
    if base.name.startswith("qwen"):
        prefix, usual_gain, count_key = "mtp.layers.0.", 0.0, "mtp_num_hidden_layers"
        modules = [f"mtp.{name}" for name in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm", "fc")]
    else:
        prefix = f"model.layers.{text_config.num_hidden_layers}."
        usual_gain, count_key = 1.0, "num_nextn_predict_layers"
        modules = [prefix + name for name in ("enorm", "hnorm", "shared_head.norm", "eh_proj")]
    around = [(usual_gain + 0.3 * torch.randn(width)).bfloat16() for _ in range(3)]
    around.append((torch.randn(width, 2 * width) / (2 * width) ** 0.5).bfloat16())
    added = {f"{module}.weight": tensor for module, tensor in zip(modules, around, strict=True)}
    save_file(added, out / f"{base.name}.safetensors")

    tokens = json.loads(base.with_suffix(".golden.json").read_text())["tokens"]
    logits = reference_logits(model, COPIED[base.name], around, torch.tensor([tokens]))
    copied = f"layers.{COPIED[base.name]}."
    write_logits(out / f"{base.name}.json", copied, prefix, logits)

    if llama_cpp:
        with tempfile.TemporaryDirectory() as scratch:
            folder = shutil.copytree(base, Path(scratch) / "with_mtp")
            tensors = load_file(base / "model.safetensors")
            added |= {prefix + name.partition(copied)[2]: negated(tensor).clone()
                      for name, tensor in tensors.items() if copied in name}
            save_file(tensors | added, folder / "model.safetensors")
            settings = json.loads((base / "config.json").read_text())
            for key in (count_key, "num_mtp_layers"):
                settings.get("text_config", settings)[key] = 1
            (folder / "config.json").write_text(json.dumps(settings))
            write_gguf(folder, llama_cpp)
            shutil.move(folder.with_suffix(".gguf"), out / f"{base.name}.gguf")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("fixtures", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--llama-cpp", type=Path)
    parser.add_argument("--gguf", nargs="+", default=["qwen3_5"], help="the families that get a GGUF twin")
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    torch.set_grad_enabled(False)
    out = args.fixtures / "mtp"
    out.mkdir(exist_ok=True)
    for family in COPIED:
        write(args.fixtures / family, out, args.llama_cpp if family in args.gguf else None)
    for family in WITH_STREAMS:
        write_with_streams(args.fixtures / family, out)


if __name__ == "__main__":
    main()
