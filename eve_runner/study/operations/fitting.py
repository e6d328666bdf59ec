"""The one training loop of every repair family: Adam on the KL over the teacher's categories.

A parameter is `value + scale * offset`, and Adam moves the offset, so one learning rate suits arrays of any size.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from eve_plugins import Array, Base, Retuning, installed
from eve_runner.engine.projection import Projection
from eve_runner.graph.step import Job
from eve_runner.study.candidates import first_changed, pieces, replacements
from eve_runner.study.envelope import decode
from eve_runner.study.operations.batches import batches, read, window_tokens
from eve_runner.study.operations.envelopes import put_frame
from eve_runner.study.operations.statistics import statistics_for
from eve_runner.study.parameters import Applying, Training
from eve_runner.study.protocol import Method
from eve_runner.study.records import Checkpoint, Targets

ADAM_PARTS = ("exp_avg", "exp_avg_sq")

State = dict[str, Tensor]
"""`projection/parameter/part`, as in a checkpoint."""


def initialize(job: Job, parameters: Applying) -> Checkpoint:
    family, options = parameters.method.load("repair")
    rng = np.random.default_rng(job.seed)
    state: State = {}
    for projection, base in _bases(job, parameters):
        statistics = statistics_for(job, family.wants(options), projection)
        start = base if isinstance(family, Retuning) else job.model.weight(projection).cpu().numpy() - base.weight
        for name, parameter in family.initialize(start, statistics, options, rng).items():
            value = torch.from_numpy(np.array(parameter.value))
            parts = {"value": value.float() if value.is_floating_point() else value}
            if parameter.scale is not None:
                parts["scale"] = torch.from_numpy(np.array(parameter.scale, np.float32))
                parts |= {part: torch.zeros(value.shape) for part in ("offset", *ADAM_PARTS)}
            state |= {f"{projection}/{name}/{part}": tensor for part, tensor in parts.items()}
    return _checkpoint(job, parameters, state, updates=0)


def train(job: Job, parameters: Training) -> Checkpoint:
    """One epoch, with the base frozen."""
    model, (family, _) = job.model, parameters.method.load("repair")
    projections = [Projection.parse(name) for name in parameters.projections]
    decoded = replacements(job.store, job.inputs["envelope"])
    first, dtype = first_changed(decoded), getattr(torch, parameters.gradients)
    previous, targets = job.load("checkpoint", Checkpoint), job.load("targets", Targets)
    state = {key: read(job, link).clone() for key, link in previous.arrays.items()}
    optimizer = _adam(state, parameters.learning_rate, previous.updates)
    tokens, ids = window_tokens(job), read(job, targets.ids)
    probabilities = read(job, targets.categories).softmax(-1)
    order = torch.from_numpy(np.random.default_rng(job.seed).permutation(parameters.contexts))
    draws = order.split(parameters.batch_contexts)

    def add_effect(projection: Projection, _: nn.Module, arguments: tuple[Tensor, ...], outputs: Tensor) -> Tensor:
        effect: Tensor = family.effect(arguments[0].float(), _values(state, str(projection))).to(outputs.dtype)
        return (
            outputs + effect
            if effect.shape == outputs.shape
            else outputs.index_add(-1, model.rows(projection).to(model.device), effect)
        )

    with ExitStack() as stack:
        stack.enter_context(model.installed(decoded))
        del decoded
        entering = torch.cat([batch.hidden for batch in batches(job, first)])
        if model.kernels is not None:
            stack.enter_context(model.kernels.differentiable(dtype))
        for projection in projections:
            stack.enter_context(model.module(projection).register_forward_hook(partial(add_effect, projection)))
        for done, chosen in enumerate(draws):
            job.report(done / len(draws))
            _, calls = model.embed(tokens[chosen])
            with torch.enable_grad():
                hidden = model.finish(model.run_blocks(entering[chosen], calls, first)).flatten(0, 1)
            wanted = (ids[chosen].flatten(0, 1), probabilities[chosen].flatten(0, 1))
            hidden.backward(model.head.gradient(hidden.detach(), *wanted, dtype) / len(hidden))
            optimizer.step()
            optimizer.zero_grad()
    return _checkpoint(job, parameters, state, previous.updates + len(draws))


def _bases(job: Job, parameters: Applying) -> Iterator[tuple[Projection, Base]]:
    """The repaired projections, as the bare base has them."""
    held = pieces(job.store, job.inputs["envelope"])
    tables = [piece for piece in held if piece.header.kind == "tables"]
    for piece in held[len(tables) :]:
        if piece.header.projection in parameters.projections:
            ((projection, weight, _),) = decode([*tables, piece])
            family = installed().quantizer(piece.header.family, piece.header.wire_version).value
            yield projection, Base(family, piece.data, weight)


def _adam(state: State, learning_rate: float, updates: int) -> torch.optim.Adam:
    """An optimizer that carries on from `state`, and updates it in place."""
    trained = [key.removesuffix("offset") for key in state if key.endswith("/offset")]
    optimizer = torch.optim.Adam(
        [state[stem + "offset"].requires_grad_() for stem in trained], learning_rate, eps=1e-12
    )
    for stem in trained:
        moments = {part: state[stem + part] for part in ADAM_PARTS}
        optimizer.state[state[stem + "offset"]] = {"step": torch.tensor(float(updates)), **moments}
    return optimizer


def _values(state: Mapping[str, Tensor], projection: str) -> dict[str, Tensor]:
    values = {}
    for key, value in state.items():
        if key.startswith(f"{projection}/") and key.endswith("/value"):
            stem = key.removesuffix("value")
            moved = value + state[stem + "scale"] * state[stem + "offset"] if stem + "offset" in state else value
            values[stem[len(projection) + 1 : -1]] = moved
    return values


def _checkpoint(job: Job, parameters: Applying, state: State, updates: int) -> Checkpoint:
    def values(projection: Projection) -> dict[str, Array]:
        return {key: it.cpu().numpy() for key, it in _values(state, str(projection)).items()}

    (family, _), made = parameters.method.load("repair"), []
    if isinstance(family, Retuning):
        for projection, base in _bases(job, parameters):
            method = Method(base.family.name, base.family.wire_version, {})
            made.append(put_frame(job, "quantizer", method, projection, family.encode(base, values(projection))))
    else:
        for projection in map(Projection.parse, parameters.projections):
            made.append(put_frame(job, "repair", parameters.method, projection, family.encode(values(projection))))
    frames = [job.tx.put_record(frame) for frame in made]
    arrays = {key: job.tx.put_array(tensor.detach()).as_private() for key, tensor in state.items()}
    return Checkpoint(frames=frames, arrays=arrays, updates=updates)
