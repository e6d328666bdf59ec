"""What is checked of a quantizer or a repair. Each check raises with what is wrong."""

import hashlib
import pickle
import random
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from eve_plugins import (
    AnyQuantizer,
    AnyRepair,
    Array,
    Correction,
    FrameError,
    Gridded,
    Options,
    PluginError,
    Repair,
    Rescalable,
    Retuning,
    Shape,
    installed,
)
from eve_plugins.conformance.samples import TOKENS, Encoded, FamilyTrial, SampleWeight, base_of, sample
from eve_plugins.quantizers.groups import spread
from eve_plugins.unpinned import watched

SHAPE = (96, 256)
ODD_SHAPES = ((1, 1), (1, 9), (9, 1), (33, 33), (7, 131), (261, 19))
PLACES = 48  # at which a frame is cut or altered, besides its first bytes


def family_checks(family: AnyQuantizer | AnyRepair, options: Options) -> dict[str, Callable[[], None]]:
    it, is_repair = _Checks(FamilyTrial(family, options)), isinstance(family, Repair | Retuning)
    offered = {
        "only pinned files": (it.only_pinned_files, True),  # first, before a family can have kept what it read
        "round trip": (it.round_trip, True),
        "closer than zero": (it.closer_than_zero, not is_repair),
        "effect matches frame": (it.effect, is_repair),
        "determinism": (it.determinism, True),
        "no side effects": (it.no_side_effects, True),
        "decoding in a fresh process": (it.fresh_process, not isinstance(family, Retuning)),
        "strict decoding": (it.strict, not isinstance(family, Retuning)),
        "odd shapes": (it.odd_shapes, True),
        "singular moments": (it.singular_moments, True),
        "extreme weights": (it.extreme_weights, True),
        "rescaling": (it.rescaling, isinstance(family, Rescalable)),
        "integer grid": (it.grid, isinstance(family, Gridded)),
    }
    return {title: check for title, (check, applies) in offered.items() if applies}


def require(condition: object, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)


@contextmanager
def noting(case: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(case)
        raise


class _Checks:
    def __init__(self, trial: FamilyTrial) -> None:
        self._trial, self._sample = trial, sample(SHAPE)
        self._family: Any = trial.family

    @cached_property
    def _encoded(self) -> Encoded:
        return self._trial.encode(self._sample)

    def only_pinned_files(self) -> None:
        with watched(self._family, self._trial.options), suppress(Exception):  # the other checks report those
            self._trial.encode(self._sample)
            self._family.check(SHAPE, self._trial.options)

    def round_trip(self) -> None:
        self._survives(self._sample)

    def closer_than_zero(self) -> None:
        # Square, so that a weight handed back transposed has the right shape and is caught here.
        given = sample((128, 128))
        error = np.linalg.norm(self._survives(given).weight - given.weight) / np.linalg.norm(given.weight)
        require(error < 1, f"the error is {error:.2f} times the weight itself; is the weight taken as [out, in]?")

    def effect(self) -> None:
        import torch

        from eve_plugins.conformance.effects import EffectCheck

        values, decoded = self._trial.parameters(self._sample), self._trial.decode(self._encoded)
        trained = {name: it.scale for name, it in self._trial.initial(self._sample).items() if it.scale is not None}
        require(trained, "no parameter has a `scale`, so nothing would be trained")
        tensors = {name: torch.tensor(it, requires_grad=name in trained) for name, it in values.items()}
        inputs = np.random.default_rng(2).normal(size=(2, 5, SHAPE[1])).astype(np.float32)
        with torch.enable_grad():
            self._family.effect(torch.from_numpy(inputs), tensors).square().sum().backward()
        for name in trained:
            require(tensors[name].grad is not None, f"no gradient reaches {name!r}")

        def stored(parameters: Mapping[str, Array]) -> Correction:
            return self._trial.decode(self._trial.encode_parameters(self._sample, parameters))

        base = base_of(self._sample).weight if isinstance(self._family, Retuning) else None
        EffectCheck(self._family, stored, SHAPE[1], base).require_agreement(values, trained, decoded)

    def determinism(self) -> None:
        first = self._encoded
        self._trial.encode(sample(SHAPE, seed=1))
        require(self._trial.encode(sample(SHAPE)) == first, "the same input gave other bytes the second time")

    def no_side_effects(self) -> None:
        given, generators = sample(SHAPE), _generators()
        self._trial.decode(self._trial.encode(given))
        require(_generators() == generators, "a global random generator was used or reseeded; make one of your own")
        require(
            pickle.dumps(given) == pickle.dumps(sample(SHAPE)), "the weight or the statistics were changed in place"
        )

    def fresh_process(self) -> None:
        kind = "repair" if isinstance(self._family, Repair) else "quantizer"
        command = [sys.executable, "-P", "-m", __name__, kind, self._family.name]
        child = subprocess.run(command, input=msgspec.msgpack.encode(self._encoded), capture_output=True)
        require(not child.returncode, f"it failed there: {child.stderr.decode(errors='replace').strip()[-300:]}")
        same = child.stdout.split()[-1].decode() == _digest(self._trial.decode(self._encoded))
        require(same, "it decodes to other bits there, so it relies on something that the frame does not hold")

    def strict(self) -> None:
        frame, tables = self._encoded
        places = sorted({*range(min(len(frame), 24)), *np.linspace(0, len(frame) - 1, PLACES, dtype=int).tolist()})
        wrong = {f"cut to {at} bytes": frame[:at] for at in places} | {"with a trailing zero": frame + b"\0"}
        for case, data in wrong.items():
            with noting(f"for a frame {case}"), suppress(FrameError):
                self._trial.decode(Encoded(data, tables))
                require(False, "no FrameError was raised")
        for at in places:
            for value in (frame[at] ^ 1, 0x7C, 0xFF):  # the last two make an FP16 value infinite or not a number
                with noting(f"for a frame with byte {at} set to {value}"), suppress(FrameError):
                    decoded = self._trial.decode(Encoded(frame[:at] + bytes([value]) + frame[at + 1 :], tables))
                    if decoded.weight.shape == SHAPE:  # the envelope refuses any other
                        _require_valid(decoded, SHAPE)

    def odd_shapes(self) -> None:
        for shape in ODD_SHAPES:
            try:
                self._family.check(shape, self._trial.options)
            except PluginError:
                continue
            with noting(f"for {shape[0]} x {shape[1]} weights, which `check` did not refuse"):
                self._survives(sample(shape))

    def singular_moments(self) -> None:
        inputs = np.random.default_rng(3).normal(size=(TOKENS, SHAPE[1]))
        cases = {
            "dead columns": inputs * (np.arange(SHAPE[1]) % 3 == 0),
            "fewer tokens than columns": inputs[:5],
            "identical columns": inputs[:, :1].repeat(SHAPE[1], axis=1),
            "inputs that are all zero": 0 * inputs,
        }
        for case, values in cases.items():
            with noting(f"for {case}"):
                self._survives(sample(SHAPE, values))

    def extreme_weights(self) -> None:
        for size in (0, 1e-9, 10):
            with noting(f"for weights of size {size}"):
                self._survives(sample(SHAPE, size=size))
        with noting("for weights beyond FP16, which may be refused with a PluginError"), suppress(PluginError):
            self._survives(sample(SHAPE, size=1e7))

    def rescaling(self) -> None:
        frame, tables = self._encoded
        groups = self._family.scale_groups(frame)
        gains = np.random.default_rng(4).uniform(0.5, 2, (SHAPE[0], groups.max() + 1)).astype(np.float32)
        require(self._family.rescale(frame, np.ones_like(gains)) == frame, "gains of one changed the frame")
        rescaled = self._family.rescale(frame, gains)
        require(len(rescaled) == len(frame), "the frame's length changed")
        expected = self._trial.decode(self._encoded).weight * gains[:, groups]
        gap = np.linalg.norm(self._trial.decode(Encoded(rescaled, tables)).weight - expected) / np.linalg.norm(expected)
        require(gap < 0.01, f"the weight is {gap:.0%} away from the old one times its gains")

    def grid(self) -> None:
        grid = self._family.grid(self._encoded.frame)
        require(max(grid.codes.max(), grid.zeros.max()) < 2**grid.bits, f"a code does not fit {grid.bits} bits")
        scales, zeros = (spread(it, grid.group_size, SHAPE[1]) for it in (grid.scales, grid.zeros))
        same = np.array_equal(
            scales * (grid.codes.astype(np.float32) - zeros), self._trial.decode(self._encoded).weight
        )
        require(same, "scale * (code - zero) is not the decoded weight")

    def _survives(self, given: SampleWeight) -> Correction:
        encoded, budget = self._trial.encode(given), self._trial.budget(given.weight.size)
        require(all(isinstance(it, bytes) for it in encoded), "a frame is not `bytes`")
        require(budget is None or sum(map(len, encoded)) <= budget, f"it went over its budget of {budget} bytes")
        try:
            decoded = self._trial.decode(encoded)
        except FrameError as error:
            raise AssertionError(f"it cannot decode its own frame: {error}") from None
        _require_valid(decoded, given.weight.shape)
        return decoded


def _require_valid(decoded: Correction, shape: Shape) -> None:
    arrays: list[tuple[Array, tuple[int, ...]]] = [(decoded.weight, shape)]
    for values, wanted in arrays + ([] if decoded.bias is None else [(decoded.bias, shape[:1])]):
        require(isinstance(values, np.ndarray), f"it decodes to {type(values).__name__}, not to a numpy array")
        found = f"{values.dtype} {values.shape}"
        require(found == f"float32 {wanted}", f"it decodes to {found}, not to float32 {wanted}")
        require(np.isfinite(values).all(), "it decodes to a non-finite value")


def _generators() -> bytes:
    torch = sys.modules.get("torch")
    return pickle.dumps((random.getstate(), np.random.get_state(), torch and torch.get_rng_state().tolist()))


def _digest(decoded: Correction) -> str:
    return hashlib.sha256(b"".join(it.tobytes() for it in (decoded.weight, decoded.bias) if it is not None)).hexdigest()


if __name__ == "__main__":
    _given = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Encoded)
    print("\n" + _digest(FamilyTrial(installed().find(sys.argv[1], sys.argv[2]).value, Options()).decode(_given)))
