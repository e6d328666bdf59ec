"""Defines a token sequence on its way through a model, and the hooks that read and edit its activations."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from random import Random
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from eve_plugins import Array
from eve_plugins.sites.site import Location


class HookPoint(NamedTuple):
    """A site at one layer. The head's sites have no layer."""

    layer: int | None
    location: Location


INPUT, OUTPUT = Location("input"), Location("output")
HEAD_INPUT, LOGITS = HookPoint(None, INPUT), HookPoint(None, OUTPUT)


@dataclass(eq=False)
class ActivationHook:
    point: HookPoint
    positions: Sequence[int]
    """The token positions are absolute and ascending. Those past the prompt fire as their tokens are fed back."""
    fired: int = field(default=0, init=False)
    """How many of the positions have been reached."""

    def within(self, start: int, stop: int) -> slice:
        return slice(bisect_left(self.positions, start), bisect_left(self.positions, stop))


@dataclass(eq=False)
class Read(ActivationHook):
    """A hook that copies activations, before any edit at the same point."""

    parts: list[Tensor] = field(default_factory=list, init=False)

    @property
    def rows(self) -> Tensor:
        return self.parts[0] if len(self.parts) == 1 else torch.cat(self.parts)


@dataclass(eq=False)
class Edit(ActivationHook):
    change: Callable[[Tensor, Tensor, slice], Tensor]
    """Returns new rows, given those that earlier edits left, the unedited ones, and their slice of `positions`."""
    snapshot: Tensor | None = field(default=None, init=False)
    """The first hooked row, as it was before any edit at this point."""


@dataclass(eq=False)
class TokenSequence:
    name: str
    tokens: Sequence[int]
    hooks: list[ActivationHook] = field(default_factory=list)
    new_tokens: int = 0
    temperature: float = 0.0
    seed: int = 0
    scored: bool = True
    """Whether the last position's logits are wanted."""
    choose: Callable[[Array], int] | None = field(default=None, init=False)
    """Takes each next token from its logits, in place of the greedy or seeded choice."""
    generated: list[int] = field(default_factory=list, init=False)
    top: tuple[int, float] | None = field(default=None, init=False)
    """The likeliest token and its logit, in the last pass that could choose one."""

    @cached_property
    def random(self) -> Random:
        return Random(self.seed)


class PositionRange(NamedTuple):
    """The positions of a sequence that one forward pass computes. `number` is the sequence's place in its batch."""

    number: int
    sequence: TokenSequence
    start: int
    stop: int

    @property
    def tokens(self) -> Sequence[int]:
        return self.sequence.generated[-1:] if self.start else self.sequence.tokens


Locate: TypeAlias = Callable[[int, Sequence[int]], Any]
"""Maps a sequence's number and some of its positions to an index of their rows in the tensor at hand."""


class PendingHook(NamedTuple):
    number: int
    hook: ActivationHook
    which: slice

    @property
    def positions(self) -> Sequence[int]:
        return self.hook.positions[self.which]


class HookDispatch:
    """Calls the hooks whose positions one forward pass reaches."""

    def __init__(self, ranges: Iterable[PositionRange]) -> None:
        self.pending: dict[HookPoint, list[PendingHook]] = defaultdict(list)
        for number, sequence, start, stop in ranges:
            for hook in sequence.hooks:
                which = hook.within(start, stop)
                if which.start < which.stop:
                    self.pending[hook.point].append(PendingHook(number, hook, which))

    def fire(self, point: HookPoint, tensor: Tensor, locate: Locate) -> Tensor:
        """Run the reads at `point`, then the edits as declared. `tensor` is never written to, so it is the snapshot."""
        if point not in self.pending:
            return tensor
        original = current = tensor.reshape(-1, tensor.shape[-1])
        pending = self.pending[point]
        places = [locate(it.number, it.positions) for it in pending]
        index, counts = torch.from_numpy(np.concatenate(places)).to(tensor.device), list(map(len, places))
        # One gather serves every hook, which matters when hundreds of prompts each want one row.
        gathered = original.index_select(0, index).split(counts)
        for (_, hook, which), before in zip(pending, gathered, strict=True):
            hook.fired = which.stop
            if isinstance(hook, Read):
                hook.parts.append(before)
        for (_, hook, which), before, own in zip(pending, gathered, places, strict=True):
            if isinstance(hook, Edit):
                current, rows = original.clone() if current is original else current, torch.as_tensor(own)
                hook.snapshot = before[0] if hook.snapshot is None else hook.snapshot
                current[rows] = hook.change(current[rows], before, which).to(current.dtype)
        return current.view(tensor.shape)

    @contextmanager
    def registered(self, blocks: nn.ModuleList, points: Iterable[HookPoint], locate: Locate) -> Iterator[None]:
        """Fire at these points of the blocks through torch hooks, which are gone afterwards whatever happens."""

        def before(point: HookPoint, _: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            return (self.fire(point, inputs[0], locate), *inputs[1:])

        def after(point: HookPoint, _: nn.Module, __: object, output: Tensor) -> Tensor:
            return self.fire(point, output, locate)

        with ExitStack() as stack:
            for point in points:
                assert point.layer is not None
                module = blocks[point.layer].get_submodule(point.location.path)
                if point.location.side == "input":
                    stack.enter_context(module.register_forward_pre_hook(partial(before, point)))
                else:
                    stack.enter_context(module.register_forward_hook(partial(after, point)))
            yield
