"""How a replication goes on under other code or on other hardware, as its journal tells it. Loads no torch."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from eve_runner.graph.divergence import differing_paths
from eve_runner.study.records.findings import DECODES, TEACHER
from eve_runner.study.records.protocol import StudyProtocol
from eve_runner.study.records.stored import Built, Catalog, Commitment, Move
from eve_store import JournalEntry, Link, Reader, kind_of, some_of

SCORES = "scores as recorded on calibration data"


class FinishedStage(NamedTuple):
    evidence: Link
    commitment: Link
    """The one in force when the stage ended."""


class Changes(NamedTuple):
    """The paths at which two commitments differ."""

    spec: list[str]
    """These can never change."""
    software: list[str]
    """These can change until the freeze."""
    hardware: list[str]

    @property
    def paths(self) -> list[str]:
        return [*self.spec, *self.software, *self.hardware]


def changes(earlier: Commitment, later: Commitment) -> Changes:
    found = Changes([], [], [])
    sides = (msgspec.structs.replace(it, source=msgspec.UNSET) for it in (earlier, later))
    for path in differing_paths(*map(msgspec.to_builtins, sides)):
        if path.startswith(("code", "environment.libraries")):
            found.software.append(path)
        else:
            (found.hardware if path.startswith("environment") else found.spec).append(path)
    return found


def move_of(store: Reader, entry: JournalEntry) -> Move | None:
    is_move = entry.event == "resume" and store.kind(entry.evidence) == kind_of(Move)
    return store.load(entry.evidence, Move) if is_move else None


def in_force(store: Reader, journal: Sequence[JournalEntry]) -> Link:
    """Gives the commitment that holds after these entries, of which there is at least one."""
    moves = (move for entry in reversed(journal) if (move := move_of(store, entry)))
    return next((move.commitment for move in moves), journal[0].evidence)


def finished_stages(store: Reader, journal: Sequence[JournalEntry]) -> dict[str, FinishedStage]:
    return {
        entry.stage: FinishedStage(entry.evidence, in_force(store, journal[:at]))
        for at, entry in enumerate(journal)
        if entry.event == "result"
    }


def carried_stages(store: Reader, journal: Sequence[JournalEntry]) -> dict[str, FinishedStage]:
    """Gives the stages that had ended before the last move."""
    last = max((at for at, entry in enumerate(journal) if move_of(store, entry)), default=0)
    return finished_stages(store, journal[:last])


def built_envelopes(store: Reader, stages: Mapping[str, FinishedStage]) -> dict[str, Link]:
    built = [store.load(stages[it].evidence, Built) for it in ("bases", "repairs") if it in stages]
    return {name: link for it in built for name, link in it.envelopes.items()}


def findings_owed_at_move(
    store: Reader, protocol: StudyProtocol, stages: Mapping[str, FinishedStage]
) -> Iterator[tuple[str, str, float]]:
    """Yields the check, its subject and its tolerance, for all that these stages recorded."""
    tolerance = protocol.tolerances.audit
    yield from ((DECODES, name, 0.0) for name in sorted(built_envelopes(store, stages)))
    if "teacher" in stages:
        yield SCORES, TEACHER, tolerance
    if "selection" in stages:
        for it in store.load(stages["selection"].evidence, Catalog).candidates:
            if it.alias_of is None:
                yield SCORES, it.name, tolerance * max(1.0, it.train_kl)


def describe_moves(store: Reader, journal: Sequence[JournalEntry]) -> Iterator[str]:
    for at, entry in enumerate(journal):
        if move := move_of(store, entry):
            changed = changes(*(store.load(it, Commitment) for it in (in_force(store, journal[:at]), move.commitment)))
            what = [word for word, paths in (("software", changed.software), ("hardware", changed.hardware)) if paths]
            yield f"at the {entry.stage} stage, to other {' and '.join(what)} ({some_of(changed.paths, 4)})"
