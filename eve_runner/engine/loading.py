"""Loading pinned files into transformers' own modules, whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from transformers import AutoModelForCausalLM, PreTrainedModel
from transformers.utils import logging

from eve_runner.errors import SpecError
from eve_runner.inputs.hub import explained
from eve_runner.inputs.model import PinnedModel


def load_network(pinned: PinnedModel) -> PreTrainedModel:
    """The model in FP32, frozen. No code from its folder is run, and a pickle is read with `weights_only`."""
    with quiet_transformers(), torch.random.fork_rng(), explained("model", pinned.source.name):
        network, report = AutoModelForCausalLM.from_pretrained(
            pinned.folder,
            dtype=torch.float32,
            use_safetensors=pinned.has_safetensors,
            weights_only=True,
            trust_remote_code=False,
            local_files_only=True,
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        raise SpecError("model", f"the checkpoint lacks {len(missing)} of the model's tensors, such as {missing[0]}")
    for name, parameter in network.named_parameters():
        # The extremes are non-finite if any value is, and finding them allocates nothing.
        if not torch.stack(torch.aminmax(parameter.detach())).isfinite().all():
            raise SpecError("model", f"the weight {name} holds a non-finite value")
    frozen: PreTrainedModel = network.eval().requires_grad_(False)
    return frozen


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
