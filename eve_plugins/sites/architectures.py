"""The tables of the built-in architectures."""

from msgspec.structs import replace

from eve_plugins import hookimpl
from eve_plugins.sites.architecture import Architecture, ConfigKeys, Linear

GPT2 = Architecture(
    name="gpt2",
    blocks="transformer.h",
    final=("transformer.ln_f",),
    linears=(
        Linear("attn.c_attn", ("q", "k", "v")),
        Linear("attn.c_proj", ("o",)),
        Linear("mlp.c_fc", ("up",)),
        Linear("mlp.c_proj", ("down",)),
    ),
    activation="mlp.act",
    activated="mlp.c_fc",
    transposed=True,
    keys=ConfigKeys(layers="n_layer", width="n_embd", mlp_width="n_inner", heads="n_head", positions="n_positions"),
)

OPT = Architecture(
    name="opt",
    blocks="model.decoder.layers",
    final=("model.decoder.final_layer_norm", "model.decoder.project_out"),
    linears=(
        Linear("self_attn.q_proj", ("q",), bias_switch="enable_bias"),
        Linear("self_attn.k_proj", ("k",), bias_switch="enable_bias"),
        Linear("self_attn.v_proj", ("v",), bias_switch="enable_bias"),
        Linear("self_attn.out_proj", ("o",), bias_switch="enable_bias"),
        Linear("fc1", ("up",), bias_switch="enable_bias"),
        Linear("fc2", ("down",), bias_switch="enable_bias"),
    ),
    activation="activation_fn",
    activated="fc1",
    keys=ConfigKeys(mlp_width="ffn_dim"),
)

GPT_NEOX = Architecture(
    name="gpt_neox",
    blocks="gpt_neox.layers",
    final=("gpt_neox.final_layer_norm",),
    linears=(
        Linear("attention.query_key_value", ("q", "k", "v"), interleaved=True, bias_switch="attention_bias"),
        Linear("attention.dense", ("o",), bias_switch="attention_bias"),
        Linear("mlp.dense_h_to_4h", ("up",)),
        Linear("mlp.dense_4h_to_h", ("down",)),
    ),
    activation="mlp.act",
    activated="mlp.dense_h_to_4h",
)


def _gated_linears(attention_bias: str | None = None, mlp_bias: str | None = None) -> tuple[Linear, ...]:
    attention = (Linear(f"self_attn.{name}_proj", (name,), bias_switch=attention_bias) for name in "qkvo")
    mlp = (Linear(f"mlp.{name}_proj", (name,), bias_switch=mlp_bias) for name in ("gate", "up", "down"))
    return (*attention, *mlp)


LLAMA = Architecture(
    name="llama",
    blocks="model.layers",
    final=("model.norm",),
    linears=_gated_linears("attention_bias", "mlp_bias"),
    activation="mlp.act_fn",
    activated="mlp.gate_proj",
)
MISTRAL = replace(LLAMA, name="mistral", linears=_gated_linears())
QWEN2 = replace(LLAMA, name="qwen2", linears=_gated_linears())
QWEN3 = replace(LLAMA, name="qwen3", linears=_gated_linears("attention_bias"))
OLMO2 = replace(QWEN3, name="olmo2", after_attention="post_attention_layernorm", after_mlp="post_feedforward_layernorm")
GEMMA2 = replace(OLMO2, name="gemma2")
GEMMA3 = replace(OLMO2, name="gemma3_text")

PHI3 = replace(
    LLAMA,
    name="phi3",
    linears=(
        Linear("self_attn.qkv_proj", ("q", "k", "v")),
        Linear("self_attn.o_proj", ("o",)),
        Linear("mlp.gate_up_proj", ("gate", "up")),
        Linear("mlp.down_proj", ("down",)),
    ),
    activation="mlp.activation_fn",
    activated=None,
)


@hookimpl
def eve_architectures() -> list[Architecture]:
    return [GPT2, OPT, GPT_NEOX, LLAMA, MISTRAL, QWEN2, QWEN3, OLMO2, GEMMA2, GEMMA3, PHI3]
