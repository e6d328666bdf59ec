"""Drawing text from the model itself, at temperature one."""

import torch
from torch import Tensor
from transformers import DynamicCache

from eve_runner.engine.model import Model
from eve_runner.graph.step import Job
from eve_runner.study.records.stored import Window
from eve_runner.study.records.windows import put_window
from eve_runner.study.steps.parameters import SampleParameters

CACHED_TOKENS = 8192  # bounds the key-value cache


def sample(job: Job, parameters: SampleParameters) -> Window:
    """Draws a window from the model. Each context continues the model's start token, which is not itself kept."""
    model, draws = job.model, uniform_draws(job.seed or 0, parameters.contexts, parameters.context)
    tokens = torch.empty(draws.shape, dtype=torch.int64)
    size, done = max(1, CACHED_TOKENS // parameters.context), 0
    for part, uniform in zip(tokens.split(size), draws.split(size), strict=True):
        cache = DynamicCache(config=model.network.config)
        last = torch.full((len(part), 1), start_token(model))
        for position in range(parameters.context):
            hidden, calls = model.embed(last.to(model.device), cache=cache, use_cache=True)
            cumulative = cumulative_shares(model, model.finish(model.run_blocks(hidden, calls))[:, 0])
            last = torch.searchsorted(cumulative, uniform[:, position, None] * cumulative[:, -1:])
            part[:, position] = last[:, 0]
            done += len(part)
            job.report(done / tokens.numel())
    return put_window(job.tx, tokens.numpy(), public=True)


def start_token(model: Model) -> int:
    return model.network.config.bos_token_id or 0


def uniform_draws(seed: int, contexts: int, context: int) -> Tensor:
    """Draws a number for each token, which is the one whose stretch of the cumulative shares holds it."""
    return torch.rand(contexts, context, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def cumulative_shares(model: Model, hidden: Tensor) -> Tensor:
    return model.head.logits(hidden).softmax(-1).cpu().cumsum(-1, dtype=torch.float64)  # CUDA has no repeatable sum
