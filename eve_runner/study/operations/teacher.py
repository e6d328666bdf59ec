"""What a study records of the unchanged model."""

import hashlib

import torch
from torch import Tensor

from eve_runner.engine.kernels.heads import DENSE_ROWS, split_logits
from eve_runner.engine.projection import HEAD, Projection
from eve_runner.errors import EveError, SpecError
from eve_runner.graph.step import Job
from eve_runner.study.operations.batches import batches
from eve_runner.study.records.stored import Targets, Weights
from eve_runner.study.steps.parameters import ProjectionParameters, TargetParameters


def hash_weights(job: Job, parameters: ProjectionParameters) -> Weights:
    model = job.model
    targets = [Projection.parse(name) for name in parameters.projections]
    if HEAD in targets and model.is_tied:
        raise SpecError("target.head", "this model's head is tied to its embeddings; `embeddings = true` covers both")
    replaced = {id(model.module(target).weight) for target in targets}
    tensors = list(model.network.parameters())
    return Weights(
        sha256={str(it): hashlib.sha256(model.weight(it).cpu().numpy().data).hexdigest() for it in targets},
        parameters=sum(tensor.numel() for tensor in tensors),
        other_bytes=sum(tensor.numel() * _exact_bytes(tensor) for tensor in tensors if id(tensor) not in replaced),
    )


def collect_targets(job: Job, parameters: TargetParameters) -> Targets:
    ids, categories = [], []
    for batch in batches(job, 0):
        for hidden in batch.finish(job.model).split(2 * DENSE_ROWS):
            logits = job.model.head.logits(hidden)
            highest, chosen = logits.topk(parameters.top)
            ids.append(chosen)
            categories.append(split_logits(logits.sub_(highest[:, :1]), chosen))
    shape = (-1, batch.tokens.shape[1])
    if not all(part.isfinite().all() for part in categories):
        raise EveError("the unchanged model gives non-finite logits on the calibration tokens")
    return Targets(
        ids=job.tx.put_array(torch.cat(ids).unflatten(0, shape)).as_private(),
        categories=job.tx.put_array(torch.cat(categories).unflatten(0, shape)).as_private(),
    )


def _exact_bytes(tensor: Tensor) -> int:
    def survives(dtype: torch.dtype) -> bool:
        return all(torch.equal(part.to(dtype).to(part.dtype), part) for part in tensor.flatten().split(2**18))

    return 2 if survives(torch.bfloat16) or survives(torch.float16) else 4
