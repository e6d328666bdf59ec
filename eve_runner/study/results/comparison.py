"""Two studies side by side."""

import msgspec

from eve_runner import terminal
from eve_runner.runs.compare import compare_runs
from eve_runner.runs.outcomes import Comparison
from eve_runner.study.records.stored import Freeze, StudyReceipt
from eve_runner.study.results.summary import summarize
from eve_store import Link, Reader


class ComparedCandidate(msgspec.Struct, frozen=True):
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
    candidates: list[ComparedCandidate]

    def text(self) -> str:
        header = [
            "candidate",
            *(f"{what} {run}" for what in ("bytes", "dev KL", "fresh KL", "fresh NLL") for run in "AB"),
        ]
        rows = [(it.name, *it.bytes, *it.development_kl, *it.fresh_kl, *it.fresh_nll) for it in self.candidates]
        parts = [terminal.table(header, rows)]
        if self.roles:
            parts.append(terminal.table(("role", "winner A", "winner B"), [(id, *it) for id, it in self.roles.items()]))
        if not self.same_data:
            parts.append("The runs differ in their model or data, so their losses are not comparable.")
        return "\n\n".join([*parts, super().text()])


def compare_studies(store: Reader, left: Link, right: Link) -> StudyComparison:
    receipts = [store.load(link, StudyReceipt) for link in (left, right)]
    common = compare_runs(store, *receipts)
    first, second = summarize(store, left), summarize(store, right)
    tables = [{row.name: row for row in summary.candidates} for summary in (first, second)]
    figures = ComparedCandidate.__struct_fields__[1:]
    windows = [store.load(receipt.freeze, Freeze).tokens for receipt in receipts]
    moved = any(path.startswith(("model", "calibration", "fresh")) for path in common.protocol_differences)
    return StudyComparison(
        **msgspec.structs.asdict(common),
        same_data=windows[0] == windows[1] and not moved,
        roles={role: (first.roles.get(role), second.roles.get(role)) for role in first.roles | second.roles},
        candidates=[
            ComparedCandidate(
                name, *(tuple(getattr(table.get(name), figure, None) for table in tables) for figure in figures)
            )
            for name in tables[0] | tables[1]
        ],
    )
