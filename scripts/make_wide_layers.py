"""Write GGUF files of four layers at published widths, with random Q4_0 weights, for benchmarks.

    pip install gguf
    python make_wide_layers.py FOLDER [NAME...]

deltanet  three gated DeltaNet layers and one attention layer, as wide as Qwen3.5-27B's
latent    the dense layer and three expert layers of DeepSeek-V2-Lite
mamba     Mamba-2, an MLP, Mamba-2 and attention, as wide as Nemotron-H-8B's
kda       three layers of Kimi's delta attention and one of MLA, as wide as Kimi Linear's, all with its dense MLP
sparse    dense layers of GLM-5's widths, each with an indexer that picks 2,048 positions
compressed  DeepSeek-V4-Flash's kinds of layer (a window, indexed, heavily compressed, indexed), with 16 experts

The vocabulary is small, so that the layers take the time.
"""

import argparse
from pathlib import Path

import gguf
import numpy as np

VOCAB = 4096
LAYERS = 4
Shapes = dict[str, tuple[int, ...]]
Settings = dict[str, bool | int | float | list[int]]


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


def mamba() -> tuple[Settings, list[Shapes]]:
    width, inner, heads, kv_heads, head, mamba_heads, groups, state = 4096, 21504, 32, 8, 128, 128, 8, 128
    values = 64 * mamba_heads
    channels = values + 2 * groups * state
    settings: Settings = {
        "embedding_length": width, "feed_forward_length": [0, inner, 0, 0], "attention.head_count": heads,
        "attention.head_count_kv": [0, 0, 0, kv_heads], "attention.key_length": head, "attention.value_length": head,
        "attention.layer_norm_epsilon": 1e-6, "rope.scaling.finetuned": False, "ssm.conv_kernel": 4,
        "ssm.state_size": state, "ssm.group_count": groups, "ssm.time_step_rank": mamba_heads, "ssm.inner_size": values,
    }
    recurrent: Shapes = {
        "ssm_in.weight": (values + channels + mamba_heads, width), "ssm_conv1d.weight": (channels, 4),
        "ssm_conv1d.bias": (channels,), "ssm_a": (mamba_heads, 1), "ssm_d": (mamba_heads, 1),
        "ssm_dt.bias": (mamba_heads,), "ssm_norm.weight": (groups, values // groups), "ssm_out.weight": (width, values),
    }
    mlp: Shapes = {"ffn_up.weight": (inner, width), "ffn_down.weight": (width, inner)}
    attention: Shapes = {
        "attn_q.weight": (heads * head, width), "attn_k.weight": (kv_heads * head, width),
        "attn_v.weight": (kv_heads * head, width), "attn_output.weight": (width, heads * head),
    }
    return settings, [{"attn_norm.weight": (width,)} | layer for layer in (recurrent, mlp, recurrent, attention)]


def dense_latent(width: int, inner: int, heads: int, plain: int, value: int) -> tuple[Settings, Shapes, Shapes]:
    """The settings of MLA in dense layers, what every layer has, and the attention's keys and values."""
    rank, rotary = 512, 64
    settings: Settings = {
        "embedding_length": width, "feed_forward_length": inner, "attention.head_count": heads,
        "attention.key_length": rank + rotary, "attention.value_length": rank, "attention.kv_lora_rank": rank,
        "attention.key_length_mla": plain + rotary, "attention.value_length_mla": value, "rope.dimension_count": rotary,
        "leading_dense_block_count": LAYERS, "expert_count": 256, "expert_used_count": 8, "expert_shared_count": 1,
        "expert_feed_forward_length": 1024, "expert_weights_scale": 2.5, "expert_gating_func": 2,
    }
    common: Shapes = {
        "attn_norm.weight": (width,), "ffn_norm.weight": (width,), "attn_output.weight": (width, heads * value),
    }
    attention: Shapes = {
        "attn_kv_a_mqa.weight": (rank + rotary, width), "attn_kv_a_norm.weight": (rank,),
        "attn_k_b.weight": (heads, rank, plain), "attn_v_b.weight": (heads, value, rank),
    }
    return settings, common | gated(width, inner), attention


def kda() -> tuple[Settings, list[Shapes]]:
    width, heads, head = 2304, 32, 128
    settings, common, attention = dense_latent(width, 9216, heads, head, head)
    settings |= {"attention.head_count_kv": [0, 0, 0, 1], "ssm.conv_kernel": 4, "kda.head_dim": head}
    channels = heads * head
    recurrent: Shapes = {
        "ssm_a": (1, 1, heads, 1), "ssm_beta.weight": (heads, width), "ssm_dt.bias": (channels,),
        "ssm_norm.weight": (head,),
    }
    for name in "qkv":
        recurrent |= {f"attn_{name}.weight": (channels, width), f"ssm_conv1d_{name}.weight": (1, channels, 1, 4)}
    for name in "fg":
        recurrent |= {f"ssm_{name}_a.weight": (head, width), f"ssm_{name}_b.weight": (channels, head)}
    attention["attn_q.weight"] = (heads * (head + 64), width)
    return settings, [common | recurrent] * (LAYERS - 1) + [common | attention]


def sparse() -> tuple[Settings, list[Shapes]]:
    width, heads, plain, q_rank, index_heads, index_head = 6144, 64, 192, 2048, 32, 128
    settings, common, attention = dense_latent(width, 12288, heads, plain, 256)
    settings |= {
        "context_length": 65536, "attention.head_count_kv": 1, "attention.q_lora_rank": q_rank, "rope.freq_base": 1e6,
        "attention.indexer.head_count": index_heads, "attention.indexer.key_length": index_head,
        "attention.indexer.top_k": 2048,
    }
    attention |= {
        "attn_q_a.weight": (q_rank, width), "attn_q_a_norm.weight": (q_rank,),
        "attn_q_b.weight": (heads * (plain + 64), q_rank),
        "indexer.attn_q_b.weight": (index_heads * index_head, q_rank),
        "indexer.attn_k.weight": (index_head, width), "indexer.k_norm.weight": (index_head,),
        "indexer.k_norm.bias": (index_head,), "indexer.proj.weight": (index_heads, width),
    }
    return settings, [common | attention] * LAYERS


def compressed() -> tuple[Settings, list[Shapes]]:
    width, heads, head, rank, groups, experts, expert, index_head = 4096, 64, 512, 1024, 8, 16, 2048, 128
    ratios = [0, 4, 128, 4]
    settings: Settings = {
        "context_length": 65536, "embedding_length": width, "attention.head_count": heads, "attention.head_count_kv": 1,
        "attention.key_length": head, "attention.value_length": head, "attention.q_lora_rank": rank,
        "attention.sliding_window": 128, "attention.output_group_count": groups, "attention.output_lora_rank": rank,
        "attention.compress_ratios": ratios, "attention.compress_rope_freq_base": 1.6e5, "rope.freq_base": 1e4,
        "rope.dimension_count": 64, "attention.indexer.head_count": heads, "attention.indexer.key_length": index_head,
        "attention.indexer.top_k": 512, "hyper_connection.count": 4, "hyper_connection.sinkhorn_iterations": 20,
        "hyper_connection.epsilon": 1e-6, "hash_layer_count": 0, "expert_count": experts, "expert_used_count": 6,
        "expert_shared_count": 1, "expert_feed_forward_length": expert, "expert_weights_scale": 1.5,
        "expert_weights_norm": True, "expert_gating_func": 4, "swiglu_clamp_exp": 10.0,
    }
    common: Shapes = {
        "attn_norm.weight": (width,), "ffn_norm.weight": (width,), "attn_sinks.weight": (heads,),
        "attn_q_a.weight": (rank, width), "attn_q_a_norm.weight": (rank,), "attn_q_b.weight": (heads * head, rank),
        "attn_kv.weight": (head, width), "attn_kv_a_norm.weight": (head,), "exp_probs_b.bias": (experts,),
        "attn_output_a.weight": (groups * rank, heads * head // groups), "attn_output_b.weight": (width, groups * rank),
        "ffn_gate_inp.weight": (experts, width),
    }
    common |= gated(width, expert, "_exps", (experts,)) | gated(width, expert, "_shexp")
    common |= hyper_connection("hc_attn", width, 24, 3) | hyper_connection("hc_ffn", width, 24, 3)

    def compressor(prefix: str, ratio: int, summary: int) -> Shapes:
        channels = 2 * summary if ratio == 4 else summary
        shapes = {"kv": (channels, width), "gate": (channels, width), "ape": (ratio, channels), "norm": (summary,)}
        return {f"{prefix}_compressor_{name}.weight": shape for name, shape in shapes.items()} if ratio else {}

    indexer = compressor("indexer", 4, index_head)
    indexer |= {"indexer.proj.weight": (heads, width), "indexer.attn_q_b.weight": (heads * index_head, rank)}
    return settings, [common | compressor("attn", ratio, head) | (indexer if ratio == 4 else {}) for ratio in ratios]


def hyper_connection(name: str, width: int, logits: int, sets: int) -> Shapes:
    return {f"{name}_fn.weight": (logits, 4 * width), f"{name}_base.weight": (logits,), f"{name}_scale.weight": (sets,)}


MODELS = {"deltanet": ("qwen35", deltanet), "latent": ("deepseek2", latent), "mamba": ("nemotron_h", mamba),
          "kda": ("kimi-linear", kda), "sparse": ("glm-dsa", sparse), "compressed": ("deepseek4", compressed)}


def add_random(writer: gguf.GGUFWriter, name: str, shape: tuple[int, ...], rng: np.random.Generator) -> None:
    if len(shape) == 1 or name.endswith(("ssm_a", "ssm_d", "norm.weight")):
        writer.add_tensor(name, np.full(shape, -0.1 if name.endswith("ssm_a") else 1.0, np.float32))
    elif any(part in name for part in ("conv1d", "gate_inp", "indexer.proj", "_ape", "_fn")):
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
        adders = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}
        adders[type(value)](f"{architecture}.{key}", value)
    table = (VOCAB, width)
    ends: Shapes = {"token_embd.weight": table, "output_norm.weight": (width,), "output.weight": table}
    if architecture == "deepseek4":
        ends |= hyper_connection("output_hc", width, 4, 1)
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
    parser.add_argument("names", nargs="*", default=list(MODELS))
    args = parser.parse_args()
    for name in args.names:
        architecture, describe = MODELS[name]
        write(args.folder / f"{name}.gguf", architecture, *describe())


if __name__ == "__main__":
    main()
