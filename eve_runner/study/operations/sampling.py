"""Drawing text from the model itself, at temperature one."""

import torch
from transformers import DynamicCache

from eve_runner.graph.step import Job
from eve_runner.study.parameters import Sampling
from eve_runner.study.records import Window
from eve_runner.study.windows import put_window

CACHED_TOKENS = 8192  # bounds the key-value cache


def sample(job: Job, parameters: Sampling) -> Window:
    """Each context continues the model's start token, which is not itself kept."""
    model = job.model
    start = model.network.config.bos_token_id or 0
    generator = torch.Generator().manual_seed(job.seed or 0)
    draws = torch.rand(parameters.contexts, parameters.context, generator=generator, dtype=torch.float64)
    tokens = torch.empty(draws.shape, dtype=torch.int64)
    size, done = max(1, CACHED_TOKENS // parameters.context), 0
    for part, uniform in zip(tokens.split(size), draws.split(size), strict=True):
        cache = DynamicCache(config=model.network.config)
        last = torch.full((len(part), 1), start)
        for position in range(parameters.context):
            hidden, calls = model.embed(last.to(model.device), cache=cache, use_cache=True)
            logits = model.head.logits(model.finish(model.run_blocks(hidden, calls))[:, 0])
            cumulative = logits.softmax(-1).cpu().cumsum(-1, dtype=torch.float64)  # CUDA has no repeatable one
            last = torch.searchsorted(cumulative, uniform[:, position, None] * cumulative[:, -1:])
            part[:, position] = last[:, 0]
            done += len(part)
            job.report(done / tokens.numel())
    return put_window(job.tx, tokens.numpy(), public=True)
