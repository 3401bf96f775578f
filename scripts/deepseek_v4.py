"""Put the tiny DeepSeek-V4 of make_fixtures.py into the form that the real one is published in.

That has FP8 matrices and FP4 experts, with a power of two for each scale, and older names for its settings. The tiny
model's weights are first rounded to values that those formats hold, so every form has the same golden logits.
"""

import json
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

YARN = dict(rope_type="yarn", factor=16.0, original_max_position_embeddings=32, beta_fast=32.0, beta_slow=1.0)
WEIGHTS = "model.safetensors"
FP4_LEVELS = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
IN_FP4 = re.compile(r"\.experts\.\d+\.w\d\.weight")
IN_FP8 = re.compile(r"(attn\.w(q_a|q_b|kv|o_a|o_b)|indexer\.wq_b|shared_experts\.w\d)\.weight")
PUBLISHED_NAMES = {".attn.norm.": ".attn.kv_norm.", "embed_tokens": "embed", "hc_head.hc": "hc_head"}
FP8_BLOCK = 128
FP8_SCALE = 2.0**-8


def to_fp4(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The code of each value, and the scale of each 32."""
    blocks = matrix.float().unflatten(1, (-1, 32))
    scales = (blocks.abs().amax(-1) / 6).log2().ceil().exp2()
    return (blocks[..., None] / scales[..., None, None] - FP4_LEVELS).abs().argmin(-1), scales


def to_fp8(matrix: torch.Tensor) -> torch.Tensor:
    return (matrix.float() / FP8_SCALE).to(torch.float8_e4m3fn)


def round_to_published_formats(folder: Path) -> None:
    tensors = load_file(folder / WEIGHTS)
    for name, tensor in tensors.items():
        if IN_FP4.search(name):
            codes, scales = to_fp4(tensor)
            tensor.copy_((FP4_LEVELS[codes] * scales[..., None]).flatten(1))
        elif IN_FP8.search(name):
            tensor.copy_(to_fp8(tensor).float() * FP8_SCALE)
    save_file(tensors, folder / WEIGHTS, metadata={"format": "pt"})


def write_packed(folder: Path, out: Path, with_fp8: bool) -> None:
    packed = {}
    for saved_name, tensor in load_file(folder / WEIGHTS).items():
        name = saved_name.removeprefix("model.")
        for saved, published in PUBLISHED_NAMES.items():
            name = name.replace(saved, published)
        scales = None
        if IN_FP4.search(name):
            codes, scales = to_fp4(tensor)
            packed[name] = (codes[..., ::2] | codes[..., 1::2] << 4).flatten(1).to(torch.uint8).view(torch.int8)
        elif with_fp8 and IN_FP8.search(name):
            packed[name] = to_fp8(tensor)
            scales = torch.full([-(-side // FP8_BLOCK) for side in tensor.shape], FP8_SCALE)
        else:
            packed[name] = tensor
        if scales is not None:
            packed[name.removesuffix("weight") + "scale"] = scales.to(torch.float8_e8m0fnu)
    out.mkdir(exist_ok=True)
    save_file(packed, out / WEIGHTS, metadata={"format": "pt"})

    config = json.loads((folder / "config.json").read_text())
    ratios = {"sliding_attention": 0, "compressed_sparse_attention": 4, "heavily_compressed_attention": 128}
    config |= dict(
        compress_ratios=[ratios[name] for name in config.pop("layer_types")],
        compress_rate_hca=config.pop("compress_rates")["heavily_compressed_attention"],
        num_hash_layers=config.pop("mlp_layer_types").count("hash_moe"),
        qk_rope_head_dim=int(config["head_dim"] * config.pop("partial_rotary_factor")), rope_scaling=YARN,
        expert_dtype="fp4", quantization_config=dict(quant_method="fp8", weight_block_size=[FP8_BLOCK] * 2))
    del config["rope_parameters"]
    (out / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def write_twin(folder: Path, convert: Callable[[Path], None]) -> None:
    """llama.cpp's converter takes experts only in FP4, and would round FP8 again, to Q8_0."""
    with tempfile.TemporaryDirectory() as scratch:
        packed = shutil.copytree(folder, Path(scratch) / folder.name)
        write_packed(folder, packed, with_fp8=False)
        convert(packed)
        shutil.move(packed.with_suffix(".gguf"), folder.with_name(f"{folder.name}_packed.gguf"))
