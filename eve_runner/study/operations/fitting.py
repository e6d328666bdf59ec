"""The one training loop of every repair family: Adam on the KL over the teacher's categories.

A parameter is `value + scale * offset`, and Adam moves the offset, so one learning rate suits arrays of any size.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from eve_plugins import Array, Base, Correction, PluginError, Retuning, installed
from eve_plugins.conformance.effects import EffectCheck
from eve_plugins.unpinned import watched
from eve_runner.eeb1.envelope import FrameKind, Piece, decode, decode_repair
from eve_runner.engine.projection import Projection
from eve_runner.graph.step import Job
from eve_runner.study.operations.batches import batches, read, window_tokens
from eve_runner.study.operations.envelopes import frame_header, put_frame
from eve_runner.study.operations.statistics import statistics_for
from eve_runner.study.records.candidates import first_changed, pieces, replacements
from eve_runner.study.records.protocol import Method
from eve_runner.study.records.stored import Checkpoint, Frame, Targets
from eve_runner.study.steps.parameters import FamilyParameters, TrainParameters

ADAM_PARTS = ("exp_avg", "exp_avg_sq")

State = dict[str, Tensor]
"""`projection/parameter/part`, as in a checkpoint."""


def initialize(job: Job, parameters: FamilyParameters) -> Checkpoint:
    family, options = parameters.method.load("repair")
    rng = np.random.default_rng(job.seed)
    state: State = {}
    for projection, base, _ in _bases(job, parameters):
        statistics = statistics_for(job, parameters.method.wants("repair"), projection)
        start = base if isinstance(family, Retuning) else job.model.weight(projection).cpu().numpy() - base.weight
        with watched(family, options):
            initial = family.initialize(start, statistics, options, rng)
        for name, parameter in initial.items():
            value = torch.from_numpy(np.array(parameter.value))
            parts = {"value": value.float() if value.is_floating_point() else value}
            if parameter.scale is not None:
                parts["scale"] = torch.from_numpy(np.array(parameter.scale, np.float32))
                parts |= {part: torch.zeros(value.shape) for part in ("offset", *ADAM_PARTS)}
            state |= {f"{projection}/{name}/{part}": tensor for part, tensor in parts.items()}
    return _checkpoint(job, parameters, state, updates=0)


def train(job: Job, parameters: TrainParameters) -> Checkpoint:
    """Trains one epoch, with the base frozen."""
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


def encode_again(job: Job, parameters: FamilyParameters) -> Checkpoint:
    """Encodes a stored checkpoint again, into the frames that its arrays give."""
    stored = job.load("checkpoint", Checkpoint)
    return _checkpoint(job, parameters, {key: read(job, link) for key, link in stored.arrays.items()}, stored.updates)


def _bases(job: Job, parameters: FamilyParameters) -> Iterator[tuple[Projection, Base, list[Piece]]]:
    """Gives the repaired projections, as the bare base has them, each with the base's frame of tables, if any."""
    held = pieces(job.store, job.inputs["envelope"])
    tables = [piece for piece in held if piece.header.kind == "tables"]
    for piece in held[len(tables) :]:
        if piece.header.projection in parameters.projections:
            ((projection, weight, _),) = decode([*tables, piece])
            family = installed().quantizer(piece.header.family, piece.header.wire_version).value
            yield projection, Base(family, piece.data, weight), tables


def _adam(state: State, learning_rate: float, updates: int) -> torch.optim.Adam:
    """Makes an optimizer that carries on from `state`, and updates it in place."""
    trained = [key.removesuffix("offset") for key in state if key.endswith("/offset")]
    optimizer = torch.optim.Adam(
        [state[stem + "offset"].requires_grad_() for stem in trained], learning_rate, eps=1e-12
    )
    for stem in trained:
        moments = {part: state[stem + part] for part in ADAM_PARTS}
        optimizer.state[state[stem + "offset"]] = {"step": torch.tensor(float(updates)), **moments}
    return optimizer


def _part(state: State, projection: str, part: str) -> dict[str, Tensor]:
    """Gives one part of the state, for each parameter that has it."""
    head, tail = f"{projection}/", f"/{part}"
    return {key[len(head) : -len(tail)]: it for key, it in state.items() if key.startswith(head) and key.endswith(tail)}


def _values(state: State, projection: str) -> dict[str, Tensor]:
    values, scales, offsets = (_part(state, projection, part) for part in ("value", "scale", "offset"))
    return {name: it + scales[name] * offsets[name] if name in offsets else it for name, it in values.items()}


def _checkpoint(job: Job, parameters: FamilyParameters, state: State, updates: int) -> Checkpoint:
    family, _ = parameters.method.load("repair")
    frame = partial(_frame, job, parameters.method, state)
    if isinstance(family, Retuning):
        made = [frame(projection, base, tables) for projection, base, tables in _bases(job, parameters)]
    else:
        made = [frame(Projection.parse(name)) for name in parameters.projections]
    frames = [job.tx.put_record(it) for it in made]
    arrays = {key: job.tx.put_array(tensor.detach()).as_private() for key, tensor in state.items()}
    return Checkpoint(frames=frames, arrays=arrays, updates=updates)


def _frame(
    job: Job,
    repair: Method,
    state: State,
    projection: Projection,
    base: Base | None = None,
    tables: Sequence[Piece] = (),
) -> Frame:
    """Encodes the repair's frame, or with a `base` a retuning's, once it is seen to hold what is being trained."""
    family, _ = repair.load("repair")
    kind: FrameKind = "repair" if base is None else "quantizer"
    method = repair if base is None else Method(base.family.name, base.family.wire_version, {})

    def encode(values: Mapping[str, Array]) -> Piece:
        data = family.encode(values) if base is None else family.encode(base, values)
        return Piece(frame_header(job, kind, method, projection, data), data)

    def read_back(piece: Piece) -> Correction:
        return decode_repair(piece) if base is None else Correction(next(decode([*tables, piece])).weight)

    def arrays(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
        return {name: it.detach().cpu().numpy() for name, it in tensors.items()}

    piece = encode(arrays(_values(state, str(projection))))
    values, scales = arrays(_values(state, str(projection))), arrays(_part(state, str(projection), "scale"))
    decoded, retuned = read_back(piece), None if base is None else base.weight
    check = EffectCheck(family, lambda moved: read_back(encode(moved)), piece.header.shape[1], retuned)
    try:
        check.require_agreement(values, scales, decoded)
    except PluginError as error:
        raise PluginError(f"on projection {projection}: {error}") from None
    return put_frame(job, kind, method, projection, piece.data)
