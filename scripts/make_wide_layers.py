"""Write two GGUF files of a few layers at published widths, with random Q4_0 weights, for benchmarks.

    pip install gguf
    python make_wide_layers.py FOLDER

deltanet.gguf has three gated DeltaNet layers and one attention layer as wide as Qwen3.5-27B's. latent.gguf has the
dense layer and three expert layers of DeepSeek-V2-Lite. The vocabulary is small, so that the layers take the time.
"""

import argparse
from pathlib import Path

import gguf
import numpy as np

VOCAB = 4096
LAYERS = 4
Shapes = dict[str, tuple[int, ...]]
Settings = dict[str, int | float | list[int]]


def gated(width: int, inner: int, suffix: str = "", stack: tuple[int, ...] = ()) -> Shapes:
    return {
        f"ffn_gate{suffix}.weight": (*stack, inner, width),
        f"ffn_up{suffix}.weight": (*stack, inner, width),
        f"ffn_down{suffix}.weight": (*stack, width, inner),
    }


def deltanet() -> tuple[Settings, list[Shapes]]:
    width, inner, heads, kv_heads, head, key_heads, value_heads, state = 5120, 17408, 24, 4, 256, 16, 48, 128
    values, channels = value_heads * state, (2 * key_heads + value_heads) * state
    settings: Settings = {
        "embedding_length": width, "feed_forward_length": inner, "attention.head_count": heads,
        "attention.head_count_kv": kv_heads, "attention.key_length": head, "attention.value_length": head,
        "rope.dimension_count": head // 4, "rope.dimension_sections": [11, 11, 10, 0], "rope.freq_base": 1e7,
        "ssm.conv_kernel": 4, "ssm.state_size": state, "ssm.group_count": key_heads, "ssm.time_step_rank": value_heads,
        "ssm.inner_size": values, "full_attention_interval": LAYERS,
    }
    common: Shapes = {"attn_norm.weight": (width,), "post_attention_norm.weight": (width,)} | gated(width, inner)
    recurrent: Shapes = {
        "attn_qkv.weight": (channels, width), "attn_gate.weight": (values, width), "ssm_conv1d.weight": (channels, 4),
        "ssm_alpha.weight": (value_heads, width), "ssm_beta.weight": (value_heads, width), "ssm_a": (value_heads,),
        "ssm_dt.bias": (value_heads,), "ssm_norm.weight": (state,), "ssm_out.weight": (width, values),
    }
    attention: Shapes = {
        "attn_q.weight": (2 * heads * head, width), "attn_k.weight": (kv_heads * head, width),
        "attn_v.weight": (kv_heads * head, width), "attn_output.weight": (width, heads * head),
        "attn_q_norm.weight": (head,), "attn_k_norm.weight": (head,),
    }
    return settings, [common | recurrent] * (LAYERS - 1) + [common | attention]


def latent() -> tuple[Settings, list[Shapes]]:
    width, inner, heads, rank, plain, rotary, experts, expert = 2048, 10944, 16, 512, 128, 64, 64, 1408
    settings: Settings = {
        "embedding_length": width, "feed_forward_length": inner, "attention.head_count": heads,
        "attention.head_count_kv": 1, "attention.key_length": rank + rotary, "attention.value_length": rank,
        "attention.key_length_mla": plain + rotary, "attention.value_length_mla": plain, "attention.kv_lora_rank": rank,
        "attention.q_lora_rank": 0, "rope.dimension_count": rotary, "rope.freq_base": 1e4,
        "leading_dense_block_count": 1, "expert_count": experts, "expert_used_count": 6, "expert_shared_count": 2,
        "expert_feed_forward_length": expert, "expert_weights_scale": 1.0,
    }
    mixer: Shapes = {
        "attn_norm.weight": (width,), "ffn_norm.weight": (width,), "attn_q.weight": (heads * (plain + rotary), width),
        "attn_kv_a_mqa.weight": (rank + rotary, width), "attn_kv_a_norm.weight": (rank,),
        "attn_k_b.weight": (heads, rank, plain), "attn_v_b.weight": (heads, plain, rank),
        "attn_output.weight": (width, heads * plain),
    }
    router: Shapes = {"ffn_gate_inp.weight": (experts, width)}
    routed = router | gated(width, expert, "_exps", (experts,)) | gated(width, 2 * expert, "_shexp")
    return settings, [mixer | gated(width, inner)] + [mixer | routed] * (LAYERS - 1)


def add_random(writer: gguf.GGUFWriter, name: str, shape: tuple[int, ...], rng: np.random.Generator) -> None:
    if len(shape) == 1:
        writer.add_tensor(name, np.full(shape, -0.1 if name.endswith("ssm_a") else 1.0, np.float32))
    elif "conv1d" in name or "gate_inp" in name:
        writer.add_tensor(name, rng.normal(0.0, shape[-1] ** -0.5, shape).astype(np.float32))
    else:
        # A block is an f16 scale and 16 bytes of codes, whose spread is 4.6. A random sign keeps the mean at zero.
        blocks = rng.integers(0, 256, (*shape[:-1], shape[-1] // 32, 18), np.uint8)
        low, high = np.float16(shape[-1] ** -0.5 / 4.6).tobytes()
        blocks[..., 0], blocks[..., 1] = low, blocks[..., 1] & 0x80 | high
        writer.add_tensor(name, blocks.reshape(*shape[:-1], -1), raw_dtype=gguf.GGMLQuantizationType.Q4_0)


def write(path: Path, architecture: str, settings: Settings, layers: list[Shapes]) -> None:
    writer, rng, width = gguf.GGUFWriter(path, architecture), np.random.default_rng(0), layers[0]["attn_norm.weight"][0]
    writer.add_tokenizer_model("none")
    common: Settings = {"block_count": LAYERS, "context_length": 8192, "vocab_size": VOCAB,
                        "attention.layer_norm_rms_epsilon": 1e-6}
    for key, value in (common | settings).items():
        add = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}[type(value)]
        add(f"{architecture}.{key}", value)
    table = (VOCAB, width)
    ends: Shapes = {"token_embd.weight": table, "output_norm.weight": (width,), "output.weight": table}
    inner = {f"blk.{i}.{name}": shape for i, layer in enumerate(layers) for name, shape in layer.items()}
    for name, shape in (ends | inner).items():
        add_random(writer, name, shape, rng)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    write(folder / "deltanet.gguf", "qwen35", *deltanet())
    write(folder / "latent.gguf", "deepseek2", *latent())


if __name__ == "__main__":
    main()
