"""Small random models of any architecture, with a tokenizer that gives one token for each byte."""

import random

VOCABULARY = 257
END = "<|end|>"
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
    "bos_token_id": VOCABULARY - 1,
    "eos_token_id": VOCABULARY - 1,
    "pad_token_id": None,
    "initializer_range": 0.15,
}
GATED = {"intermediate_size": 72, "num_key_value_heads": 2, "head_dim": 8}
PARTICULAR = {
    "gpt2": {},
    "opt": {"ffn_dim": 72, "word_embed_proj_dim": 32, "init_std": 0.15},
    "gpt_neox": {"intermediate_size": 72},
}


def save_model(folder, model_type="gpt2", seed=0, **changes):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model(model_type, **SIZES | PARTICULAR.get(model_type, GATED) | changes)
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        model = AutoModelForCausalLM.from_config(config)
        for parameter in model.parameters():
            if parameter.ndim == 1:  # biases of zero and norms of one would hide a misplaced one
                parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return folder


def save_tokenizer(folder):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({piece: id for id, piece in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=END, eos_token=END).save_pretrained(folder)


def words(seed, count=1500):
    """Text in which no long run of bytes repeats."""
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 7))) for _ in range(count))
