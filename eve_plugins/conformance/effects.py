"""Whether what a repair trains is what its frame holds. A run checks it at every checkpoint."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from eve_plugins import AnyRepair, Array, Correction, PluginError

PARTS = ("weight", "bias")
PROBES = 16
CLOSE = 0.02  # of the effect: far above FP16's rounding, and too little to be worth a second look
HALF_ROUNDING = 2.0**-10
ROUNDING_MARGIN = 3
COARSE = 0.05  # of the effect: rounding from here on may also clip or drop values, which does not jump about
FOURTH_DIFFERENCE = {-2: 1, -1: -4, 0: 6, 1: -4, 2: 1}

Values = Mapping[str, Array]


@dataclass(frozen=True)
class EffectCheck:
    """Sets a repair's `effect` beside its frame, on made-up inputs, for the weight and the bias apart.

    No tolerance suits both FP16 and one bit, so beyond a small one the frame's own rounding is measured. As the
    parameters move, rounding makes the gap between the two jump about, where a wrong formula changes it smoothly.
    """

    family: AnyRepair
    stored: Callable[[Values], Correction]
    """Encodes some parameters, and gives what that frame decodes to."""
    columns: int
    base: Array | None = None
    """For a retuning, this is the weight that its frame takes the place of."""

    def require_agreement(self, values: Values, scales: Values, decoded: Correction) -> None:
        """Raise unless the effect of `values` matches `decoded`, their frame. `scales` are the trained parameters'."""
        trained, held = self._trained(values, len(decoded.weight)), self._held(decoded)
        gap, size = _norms(trained - held), np.maximum(_norms(trained), _norms(held))
        # The bias is taken off the effect in FP32, and a retuning rounds the whole weight again.
        allowed = CLOSE * size + 1e-6 * size.sum()
        if self.base is not None:
            allowed[0] += HALF_ROUNDING * np.linalg.norm(self._inputs @ self.base.T)
        if not (gap <= allowed).all():
            noises = [self._rounding(values, name, scale, trained, held) for name, scale in scales.items()]
            noise = np.linalg.norm([np.zeros(len(PARTS)), *noises], axis=0)
            allowed += np.maximum(ROUNDING_MARGIN * noise, (noise > COARSE * size) * _lossy(trained, held))
        for part, off, whole, most in zip(PARTS, gap, size, allowed, strict=True):
            if not off <= most:
                raise PluginError(
                    f"the repair {self.family.name!r} trains one thing and stores another: what `effect` adds through "
                    f"the {part} is {off / whole:.0%} away from what its frame decodes to, where rounding explains "
                    f"{most / whole:.0%}; make `effect`, `encode` and `decode` agree"
                )

    @cached_property
    def _inputs(self) -> Array:
        return np.random.default_rng(2).normal(size=(PROBES, self.columns)).astype(np.float32)

    def _trained(self, values: Values, rows: int) -> Array:
        """Return the effect on the probes, [parts, probes, out]."""
        tensors = {name: torch.tensor(it) for name, it in values.items()}
        inputs = torch.from_numpy(np.stack([self._inputs, np.zeros_like(self._inputs)]))
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            effect = self.family.effect(inputs, tensors)
        if effect.shape != (len(PARTS), PROBES, rows):
            problem = f"gave {tuple(effect.shape)} for inputs of {tuple(inputs.shape)} and {rows} outputs"
            raise PluginError(f"the `effect` of the repair {self.family.name!r} {problem}")
        whole, bias = effect.detach().cpu().double().numpy()
        return np.stack([whole - bias, bias])

    def _held(self, decoded: Correction) -> Array:
        outputs = self._inputs @ (decoded.weight if self.base is None else decoded.weight - self.base).T
        return np.stack([outputs, np.zeros_like(outputs) + (0 if decoded.bias is None else decoded.bias)])

    def _rounding(self, values: Values, name: str, scale: Array, trained: Array, held: Array) -> Array:
        """Measure how far one parameter's rounding moves each part, which is zero if the frame ignores it.

        It is taken at the smallest step that the frame follows, or else at the smallest that it responds to.
        """
        value, responses = values[name], []
        # A family may refuse values that no training gave it. Then no more is excused.
        with suppress(Exception), np.errstate(all="ignore"):
            for step in _steps(value, scale):
                sides = {0: (trained, held)}
                for times in sorted(FOURTH_DIFFERENCE.keys() - {0}):
                    moved = {**values, name: np.asarray(value + times * step, value.dtype)}
                    sides[times] = (self._trained(moved, trained.shape[-1]), self._held(self.stored(moved)))
                # This cancels any smooth gap, up to a cubic, and leaves noise at its own size.
                weights = np.array([FOURTH_DIFFERENCE[times] for times in sides])
                gaps = np.stack([ours - theirs for ours, theirs in sides.values()])
                noise = _norms(np.tensordot(weights / np.linalg.norm(weights), gaps, 1))
                asked, given = (high - low for high, low in zip(sides[2], sides[-2], strict=True))
                if not np.isfinite(noise).all():
                    break
                if np.linalg.norm(given - asked) <= np.linalg.norm(asked) / 2:
                    return noise
                if np.linalg.norm(given) >= np.linalg.norm(asked) / 4:
                    responses.append(noise)
        return responses[0] if responses else np.zeros(len(PARTS))


def _lossy(trained: Array, held: Array) -> Array:
    """Allow a coarse frame a gap that is hardly a wrong scale, and hardly more than storing nothing would leave."""
    ours, theirs = _norms(trained), _norms(held)
    along = np.einsum("pno,pno->p", trained, held) / np.where(theirs, theirs, 1)
    unexplained = np.sqrt(np.maximum(ours**2 - along**2, 0))
    allowed: Array = np.minimum(1.5 * unexplained, 1.1 * ours)
    return allowed


def _steps(value: Array, scale: Array) -> Iterator[Array]:
    """List steps from the parameter's own size up to a natural change, since a fixed grid ignores smaller ones."""
    direction = scale * np.random.default_rng(3).normal(size=value.shape)
    share = max(0.5 * float(np.linalg.norm(value) / np.linalg.norm(direction)), 2.0**-10)
    yield share * direction
    while (share := 2 * share) < 4:
        yield share * direction


def _norms(parts: Array) -> Array:
    norms: Array = np.linalg.norm(parts.reshape(len(PARTS), -1).astype(np.float64), axis=1)
    return norms
