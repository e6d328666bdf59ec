"""Loads pinned files into transformers' own modules, whole or not at all."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from safetensors import safe_open
from transformers import AutoModelForCausalLM, PreTrainedModel
from transformers.utils import logging

from eve_runner.errors import SpecError, explained
from eve_runner.inputs.gguf import pretrained
from eve_runner.inputs.model import PinnedModel

GGML_F32 = 0
WORTH_COLLECTING = 2**24  # parameters: a full collection takes several times as long as loading a model below this

_loaded: WeakKeyDictionary[PreTrainedModel, int] = WeakKeyDictionary()
"""The number of parameters of each model that is still in memory."""


def load_network(pinned: PinnedModel, dtype: torch.dtype | None) -> PreTrainedModel:
    """Load the model, frozen. No code from its folder is run, and a pickle is read with `weights_only`.

    With no `dtype` it keeps its files' own, and so stays mapped from them and is not copied.
    """
    # A model that was dropped refers to itself through its kernels, and would stay in memory.
    if sum(_loaded.values()) > WORTH_COLLECTING:
        gc.collect()
    with (
        quiet_transformers(),
        torch.random.fork_rng(),
        explained("model", pinned.source.name),
        pretrained(pinned.path) as arguments,
    ):
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            **arguments,
            dtype=dtype or _stored_dtype(pinned),
            use_safetensors=None if pinned.gguf else pinned.has_safetensors,
            weights_only=True,
            output_loading_info=True,
        )
        network, report = loaded
        if getattr(network.config, "attn_logit_softcapping", None):
            network.set_attn_implementation("eager")  # the default, SDPA, cannot cap its scores
        if dtype is None:
            _widen_constants(network)
        if pinned.gguf:
            _apply_leftovers(network, pinned.path)
    if missing := sorted(report["missing_keys"]):
        raise SpecError("model", f"the checkpoint lacks {len(missing)} of the model's tensors, such as {missing[0]}")
    for name, parameter in network.named_parameters():
        # The extremes are non-finite if any value is, and finding them allocates nothing.
        if not torch.stack(torch.aminmax(parameter.detach())).isfinite().all():
            raise SpecError("model", f"the weight {name} holds a non-finite value")
    frozen: PreTrainedModel = network.eval().requires_grad_(False)
    _loaded[frozen] = frozen.num_parameters()
    return frozen


def _stored_dtype(pinned: PinnedModel) -> torch.dtype:
    """Read the precision from the tensors themselves, since a config may name a narrower one."""
    found = set()
    for name in pinned.weights if pinned.has_safetensors else ():
        with safe_open(pinned.folder / name, "pt") as file:
            found |= {file.get_slice(key).get_dtype() for key in file.keys()}  # noqa: SIM118 (it is no mapping)
    floats = {name for name in found if "F" in name}
    return torch.bfloat16 if floats == {"BF16"} else torch.float16 if floats == {"F16"} else torch.float32


def _widen_constants(network: PreTrainedModel) -> None:
    """Compute again, in FP32, the buffers that were made in the files' precision, such as Gemma's embedding scale."""
    for module in network.modules():
        for name, buffer in module.named_buffers(recurse=False):
            if buffer.dtype in (torch.bfloat16, torch.float16):
                setattr(module, name, buffer.float())
                network._init_weights(module)  # which leaves loaded tensors alone


def _apply_leftovers(network: PreTrainedModel, path: Path) -> None:
    """Apply or refuse the tensors of a GGUF file that transformers has no parameter for, and silently drops."""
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
