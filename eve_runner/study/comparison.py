"""Two studies side by side, and whether one is as good as a repeat of the other."""

from collections.abc import Iterator
from math import isclose

import msgspec

from eve_runner import text
from eve_runner.comparison import compare_runs
from eve_runner.outcomes import Comparison
from eve_runner.study.records import Freeze, StudyReceipt
from eve_runner.study.spec import Tolerances
from eve_runner.study.summary import Row, Summary, summarize
from eve_store import Link, Store


class Pair(msgspec.Struct, frozen=True):
    """A candidate's figures in each run; None where a run lacks it."""

    name: str
    bytes: tuple[int | None, ...]
    development_kl: tuple[float | None, ...]
    fresh_kl: tuple[float | None, ...]
    fresh_nll: tuple[float | None, ...]


class StudyComparison(Comparison, frozen=True, kw_only=True):
    same_data: bool
    """Whether the losses were taken on the same model and tokens. If not, they cannot be set against each other."""
    roles: dict[str, tuple[str | None, str | None]]
    candidates: list[Pair]

    def text(self) -> str:
        header = [
            "candidate",
            *(f"{what} {run}" for what in ("bytes", "dev KL", "fresh KL", "fresh NLL") for run in "AB"),
        ]
        rows = [(it.name, *it.bytes, *it.development_kl, *it.fresh_kl, *it.fresh_nll) for it in self.candidates]
        parts = [text.table(header, rows)]
        if self.roles:
            parts.append(text.table(("role", "winner A", "winner B"), [(id, *it) for id, it in self.roles.items()]))
        if not self.same_data:
            parts.append("The runs differ in their model or data, so their losses are not comparable.")
        return "\n\n".join([*parts, super().text()])


def compare_studies(store: Store, left: Link, right: Link) -> StudyComparison:
    receipts = [store.load(link, StudyReceipt) for link in (left, right)]
    common = compare_runs(store, *receipts)
    first, second = summarize(store, left), summarize(store, right)
    tables = [{row.name: row for row in summary.candidates} for summary in (first, second)]
    figures = Pair.__struct_fields__[1:]
    windows = [store.load(receipt.freeze, Freeze).tokens for receipt in receipts]
    moved = any(path.startswith(("model", "calibration", "fresh")) for path in common.protocol_differences)
    return StudyComparison(
        **msgspec.structs.asdict(common),
        same_data=windows[0] == windows[1] and not moved,
        roles={role: (first.roles.get(role), second.roles.get(role)) for role in first.roles | second.roles},
        candidates=[
            Pair(name, *(tuple(getattr(table.get(name), figure, None) for table in tables) for figure in figures))
            for name in tables[0] | tables[1]
        ],
    )


def departures(published: Summary, repeated: Summary, tolerances: Tolerances) -> Iterator[str]:
    """Where two runs of one protocol are further apart than it allows."""

    def close(ours: float, theirs: float, share: float) -> bool:
        return isclose(ours, theirs, rel_tol=share, abs_tol=tolerances.audit)

    for ours, theirs in zip(published.candidates, repeated.candidates, strict=True):
        for (what, old, share), (_, new, _) in zip(
            _figures(ours, tolerances), _figures(theirs, tolerances), strict=True
        ):
            if not close(old, new, share):
                yield f"{ours.name}: {what} is {new:.6g}, and was {old:.6g}"
    for window, again in zip(published.windows, repeated.windows, strict=True):
        if not close(window.teacher_nll, again.teacher_nll, tolerances.audit):
            yield f"the teacher's NLL on {window.id} is {again.teacher_nll:.6g}, and was {window.teacher_nll:.6g}"
    development = {row.name: row.development_kl for row in published.candidates}
    for role, old_winner in published.roles.items():
        new_winner = repeated.roles[role]
        tied = old_winner and new_winner and close(development[old_winner], development[new_winner], tolerances.kl)
        if old_winner != new_winner and not tied:
            yield f"the role {role} goes to {new_winner}, and went to {old_winner}"


def _figures(row: Row, tolerances: Tolerances) -> Iterator[tuple[str, float, float]]:
    yield "the size", row.bytes, tolerances.bytes
    yield "train KL", row.train_kl, tolerances.kl
    yield "development KL", row.development_kl, tolerances.kl
    for id, score in row.fresh.items():
        yield f"KL on {id}", score.kl, tolerances.kl
        yield f"NLL on {id}", score.nll, tolerances.nll
