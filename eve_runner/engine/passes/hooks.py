"""A track is one prompt on its way through a model, with the taps that read and change its activations."""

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
    """Absolute and ascending. Those past the prompt fire as their tokens are fed back."""
    fired: int = field(default=0, init=False)
    """How many of the positions have been reached."""

    def within(self, start: int, stop: int) -> slice:
        return slice(bisect_left(self.positions, start), bisect_left(self.positions, stop))


@dataclass(eq=False)
class Read(ActivationHook):
    """Copies rows before any edit at the same point."""

    parts: list[Tensor] = field(default_factory=list, init=False)

    @property
    def rows(self) -> Tensor:
        return self.parts[0] if len(self.parts) == 1 else torch.cat(self.parts)


@dataclass(eq=False)
class Edit(ActivationHook):
    change: Callable[[Tensor, Tensor, slice], Tensor]
    """From the rows as earlier edits left them, the rows before any edit here, and which of the positions they are."""
    snapshot: Tensor | None = field(default=None, init=False)
    """The first of its rows before any edit here."""


@dataclass(eq=False)
class TokenSequence:
    name: str
    tokens: Sequence[int]
    taps: list[ActivationHook] = field(default_factory=list)
    new_tokens: int = 0
    temperature: float = 0.0
    seed: int = 0
    scored: bool = True
    """Whether its last position's logits are wanted."""
    choose: Callable[[Array], int] | None = field(default=None, init=False)
    """Takes each next token from its logits, in place of the greedy or seeded choice."""
    generated: list[int] = field(default_factory=list, init=False)
    top: tuple[int, float] | None = field(default=None, init=False)
    """The likeliest token and its logit, in the last pass that could choose one."""

    @cached_property
    def random(self) -> Random:
        return Random(self.seed)


class PositionRange(NamedTuple):
    """The positions of a track that one forward pass computes. `number` is the track's place in its batch."""

    number: int
    track: TokenSequence
    start: int
    stop: int

    @property
    def tokens(self) -> Sequence[int]:
        return self.track.generated[-1:] if self.start else self.track.tokens


Locate: TypeAlias = Callable[[int, Sequence[int]], Any]
"""From a track's number and some of its positions to an index of their rows in the tensor at hand."""


class Due(NamedTuple):
    number: int
    tap: ActivationHook
    which: slice

    @property
    def positions(self) -> Sequence[int]:
        return self.tap.positions[self.which]


class HookDispatch:
    """The taps that one forward pass reaches, by point."""

    def __init__(self, windows: Iterable[PositionRange]) -> None:
        self.due: dict[HookPoint, list[Due]] = defaultdict(list)
        for number, track, start, stop in windows:
            for tap in track.taps:
                which = tap.within(start, stop)
                if which.start < which.stop:
                    self.due[tap.point].append(Due(number, tap, which))

    def fire(self, point: HookPoint, tensor: Tensor, locate: Locate) -> Tensor:
        """Read, then edit in the order declared. `tensor` is never written to, so it is the snapshot."""
        if point not in self.due:
            return tensor
        original = current = tensor.reshape(-1, tensor.shape[-1])
        due = self.due[point]
        places = [locate(it.number, it.positions) for it in due]
        index, counts = torch.from_numpy(np.concatenate(places)).to(tensor.device), list(map(len, places))
        # One gather serves every tap, which matters when hundreds of prompts each want one row.
        gathered = original.index_select(0, index).split(counts)
        for (_, tap, which), before in zip(due, gathered, strict=True):
            tap.fired = which.stop
            if isinstance(tap, Read):
                tap.parts.append(before)
        for (_, tap, which), before, own in zip(due, gathered, places, strict=True):
            if isinstance(tap, Edit):
                current, rows = original.clone() if current is original else current, torch.as_tensor(own)
                tap.snapshot = before[0] if tap.snapshot is None else tap.snapshot
                current[rows] = tap.change(current[rows], before, which).to(current.dtype)
        return current.view(tensor.shape)

    @contextmanager
    def hooked(self, blocks: nn.ModuleList, points: Iterable[HookPoint], locate: Locate) -> Iterator[None]:
        """Fire at these points of the blocks through hooks, which are gone afterwards whatever happens."""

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
