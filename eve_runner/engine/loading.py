"""Loading pinned files into transformers' own modules, whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, PreTrainedModel
from transformers.utils import logging

from eve_runner.errors import SpecError
from eve_runner.inputs.gguf import pretrained
from eve_runner.inputs.hub import explained
from eve_runner.inputs.model import PinnedModel

GGML_F32 = 0


def load_network(pinned: PinnedModel) -> PreTrainedModel:
    """The model in FP32, frozen. No code from its folder is run, and a pickle is read with `weights_only`."""
    with (
        quiet_transformers(),
        torch.random.fork_rng(),
        explained("model", pinned.source.name),
        pretrained(pinned.path) as arguments,
    ):
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            **arguments,
            dtype=torch.float32,
            use_safetensors=None if pinned.gguf else pinned.has_safetensors,
            weights_only=True,
            output_loading_info=True,
        )
        network, report = loaded
        if getattr(network.config, "attn_logit_softcapping", None):
            network.set_attn_implementation("eager")  # the default, SDPA, cannot cap its scores
        if pinned.gguf:
            _apply_leftovers(network, pinned.path)
    if missing := sorted(report["missing_keys"]):
        raise SpecError("model", f"the checkpoint lacks {len(missing)} of the model's tensors, such as {missing[0]}")
    for name, parameter in network.named_parameters():
        # The extremes are non-finite if any value is, and finding them allocates nothing.
        if not torch.stack(torch.aminmax(parameter.detach())).isfinite().all():
            raise SpecError("model", f"the weight {name} holds a non-finite value")
    frozen: PreTrainedModel = network.eval().requires_grad_(False)
    return frozen


def _apply_leftovers(network: PreTrainedModel, path: Path) -> None:
    """Transformers silently drops the tensors of a GGUF file for which it has no parameter."""
    from transformers.integrations.gguf.reader import GgufHeader
    from transformers.modeling_gguf_pytorch_utils import TensorProcessor, get_gguf_hf_weights_map

    header = GgufHeader.from_file(str(path))
    consumed = get_gguf_hf_weights_map(network, TensorProcessor())
    rotary = getattr(network.base_model, "rotary_emb", None)
    for tensor in (tensor for tensor in header.tensors if tensor.name not in consumed):
        frequencies = getattr(rotary, "inv_freq", torch.empty(0))
        if (tensor.name, tensor.ggml_type, tensor.shape) != ("rope_freqs.weight", GGML_F32, frequencies.shape):
            raise SpecError("model", f"{path.name} holds the tensor {tensor.name}, which the model would not use")
        # Llama 3's rope scaling, as a divisor for each frequency.
        frequencies /= torch.from_numpy(
            np.fromfile(path, "<f4", len(frequencies), offset=header.data_start + tensor.offset)
        )


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence the library's bars and warnings, and give the caller's settings back."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if bars:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
