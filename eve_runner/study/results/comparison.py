"""Sets two studies side by side."""

import msgspec

from eve_runner.runs.compare import compare_runs
from eve_runner.runs.document import ResultTable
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

    def candidates_table(self) -> ResultTable:
        figures = (f"{what} {run}" for what in ("bytes", "dev KL", "fresh KL", "fresh NLL") for run in "AB")
        rows = [(it.name, *it.bytes, *it.development_kl, *it.fresh_kl, *it.fresh_nll) for it in self.candidates]
        return ResultTable("compared-candidates", "Every candidate.", ("candidate", *figures), rows, shown=24)

    def roles_table(self) -> ResultTable:
        rows = [(role, *winners) for role, winners in self.roles.items()]
        return ResultTable("compared-roles", "The winners in each run.", ("role", "winner in A", "winner in B"), rows)

    def text(self) -> str:
        parts = [table.text() for table in (self.candidates_table(), self.roles_table()) if table.rows]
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
