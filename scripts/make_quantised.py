"""Write a tiny checkpoint in each packaging of quantised safetensors, each by that format's own library.

    pip install torch transformers==5.27.1 compressed-tensors==0.21.0
    pip install --no-deps auto-gptq==0.7.1 autoawq==0.2.9
    python make_quantised.py OUT

The golden logits are those of transformers in float64, on the weights that the library itself decodes.
"""

import importlib
import importlib.util
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import compressed_tensors.quantization as ct
import torch
import transformers as tf
from compressed_tensors.compressors.base import compress_module, decompress_module
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization.lifecycle.forward import dequantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from make_fixtures import random_model, write_golden
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]
# Gives the tensors that stand for a matrix, and the matrix that they decode to.
Quantiser = Callable[[torch.Tensor], tuple[Tensors, torch.Tensor]]

# One dense layer and one of experts.
CONFIG = dict(
    vocab_size=48, hidden_size=128, intermediate_size=256, num_hidden_layers=2, mlp_only_layers=[0],
    num_attention_heads=8, num_key_value_heads=2, head_dim=32, num_experts=3, num_experts_per_tok=2,
    moe_intermediate_size=256, max_position_embeddings=512,
)


def submodule(name: str) -> Any:
    """Imports a part of a package without the package's own start, which needs an older transformers."""
    parts = name.split(".")
    for package in (".".join(parts[:end]) for end in range(1, len(parts))):
        spec = importlib.util.find_spec(package)
        assert spec is not None, f"{package} is not installed"
        sys.modules.setdefault(package, importlib.util.module_from_spec(spec))
    return importlib.import_module(name)


def linear(weight: torch.Tensor) -> torch.nn.Linear:
    module = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    module.weight.data = weight
    return module


def rounded(weight: torch.Tensor, bits: int, groups: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The matrix rounded to integers, with the scale and zero point of each row's groups. Both libraries only pack."""
    top = 2**bits - 1
    members = [weight[:, groups == group].float() for group in groups.unique()]
    low = torch.stack([values.amin(1) for values in members], 1)
    high = torch.stack([values.amax(1) for values in members], 1)
    scales = ((high - low) / top).half().float()
    zeros = (-low / scales).round().clamp(1, top)  # GPTQ stores each less one.
    codes = (weight / scales[:, groups] + zeros[:, groups]).round().clamp(0, top)
    return (codes - zeros[:, groups]) * scales[:, groups], scales, zeros


def awq(group: int) -> tuple[dict[str, Any], Quantiser]:
    def quantise(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        values, scales, zeros = rounded(weight, 4, torch.arange(weight.shape[1]) // group)
        kind = submodule("awq.modules.linear.gemm").WQLinear_GEMM
        packed = kind.from_linear(linear(values), 4, group, scales=scales.T.contiguous(), zeros=zeros.T.contiguous())
        decode = submodule("awq.utils.packing_utils").dequantize_gemm
        return packed.state_dict(), decode(packed.qweight, packed.qzeros, packed.scales.float(), 4, group).T

    return dict(quant_method="awq", bits=4, group_size=group, version="gemm", zero_point=True), quantise


def gptq(bits: int, group: int, shuffled: bool) -> tuple[dict[str, Any], Quantiser]:
    def quantise(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        rows, cols = weight.shape
        groups = (torch.randperm(cols) if shuffled else torch.arange(cols)) // group
        values, scales, zeros = rounded(weight, bits, groups)
        packed = submodule("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear(bits, group, cols, rows, True)
        packed.pack(linear(values.half()), scales, zeros, groups.int())
        tensors = dict(packed.state_dict())
        packed.autogptq_cuda_available = False
        return tensors, packed.float()(torch.eye(cols)).T

    return dict(quant_method="gptq", bits=bits, group_size=group, desc_act=shuffled, sym=False), quantise


def compressed(layout: str, **settings: Any) -> tuple[dict[str, Any], Quantiser]:
    args = ct.QuantizationArgs(**settings)
    scheme = ct.QuantizationScheme(targets=["Linear"], weights=args, format=layout)

    def quantise(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        module: Any = linear(weight)
        ct.initialize_module_for_quantization(module, scheme.model_copy(deep=True))
        down, across = module.weight_scale.shape if module.weight_scale.dim() == 2 else (1, 1)
        blocks = weight.reshape(down, weight.shape[0] // down, across, -1)
        factor = None
        if hasattr(module, "weight_global_scale"):
            factor = module.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
        scales, zeros = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), args, factor)
        module.weight_scale.data = scales.reshape(module.weight_scale.shape)
        module.weight_zero_point.data = zeros.reshape(module.weight_scale.shape)
        compress_module(module)
        tensors = {name: value.clone() for name, value in module.state_dict().items()}
        # The library decodes to bf16, which would round each weight, unless it is given f32.
        if factor is not None:
            codes = unpack_fp4_from_uint8(module.weight_packed, *weight.shape, dtype=torch.float32)
            return tensors, dequantize(codes, module.weight_scale.float(), args=args, global_scale=factor)
        if module.weight_scale.dtype == torch.bfloat16:
            module.weight_scale.data = module.weight_scale.data.float()
        decompress_module(module)
        return tensors, module.weight.data

    groups = {"FP8_BLOCK" if args.block_structure else "group_0": scheme}
    config = ct.QuantizationConfig(
        config_groups=groups, format=layout, ignore=["lm_head", "re:.*mlp.gate$"], quantization_status="compressed")
    return json.loads(config.model_dump_json()), quantise


def packagings() -> dict[str, tuple[dict[str, Any], Quantiser]]:
    fp8 = dict(type="float", num_bits=8)
    fp4 = dict(type="float", num_bits=4)
    return {
        "awq": awq(128),
        "gptq": gptq(4, 32, shuffled=False),
        "gptq_act_order": gptq(4, 32, shuffled=True),
        "gptq_2_bits": gptq(2, 128, shuffled=False),
        "gptq_3_bits": gptq(3, 128, shuffled=True),
        "gptq_8_bits": gptq(8, 64, shuffled=False),
        "int4": compressed("pack-quantized", num_bits=4, strategy="group", group_size=32),
        "int4_zeros": compressed("pack-quantized", num_bits=4, strategy="group", group_size=64, symmetric=False),
        "int8": compressed("int-quantized", num_bits=8, strategy="channel"),
        "fp8_rows": compressed("float-quantized", **fp8, strategy="channel"),
        "fp8_blocks": compressed("naive-quantized", **fp8, strategy="block", block_structure=[32, 32]),
        "nvfp4": compressed("nvfp4-pack-quantized", **fp4, strategy="tensor_group", group_size=16,
                            scale_dtype=torch.float8_e4m3fn, zp_dtype=torch.float8_e4m3fn),
    }


def write(folder: Path, declared: dict[str, Any], quantise: Quantiser) -> None:
    torch.manual_seed(0)
    config = tf.Qwen3MoeConfig(**CONFIG)
    with tempfile.TemporaryDirectory() as scratch:
        twin = Path(scratch) / "twin"
        random_model(config).save_pretrained(twin)
        floats = load_file(twin / "model.safetensors")
        stored = dict(floats)
        for name in [name for name in floats if name.endswith("_proj.weight")]:
            tensors, decoded = quantise(stored.pop(name))
            floats[name] = decoded.float().contiguous()
            stored |= {name.removesuffix("weight") + end: value.contiguous() for end, value in tensors.items()}
        save_file(floats, twin / "model.safetensors", metadata={"format": "pt"})
        write_golden(twin, config, torch.randint(config.vocab_size, (24,)).tolist())
        folder.mkdir(parents=True, exist_ok=True)
        folder.with_suffix(".golden.json").write_text(twin.with_suffix(".golden.json").read_text())
        settings = json.loads((twin / "config.json").read_text()) | {"quantization_config": declared}
    (folder / "config.json").write_text(json.dumps(settings, indent=2) + "\n")
    save_file(stored, folder / "model.safetensors", metadata={"format": "pt"})


if __name__ == "__main__":
    with torch.no_grad():
        for packaging, (quantization_config, quantiser) in packagings().items():
            write(Path(sys.argv[1]) / packaging, quantization_config, quantiser)
