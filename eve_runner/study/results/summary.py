"""A study in figures: what `eve inspect` gives. Loads no torch."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from statistics import fmean

import msgspec
import numpy as np

from eve_runner import terminal
from eve_runner.intervals import FEWEST, bootstrap, too_few
from eve_runner.runs.document import Cell, ResultTable
from eve_runner.study.records import selection
from eve_runner.study.records.candidates import resolve_name
from eve_runner.study.records.exposure import names_of
from eve_runner.study.records.history import history, opening
from eve_runner.study.records.moves import describe_moves
from eve_runner.study.records.protocol import StudyProtocol
from eve_runner.study.records.stored import (
    Catalog,
    Choice,
    Evaluation,
    Exposure,
    Losses,
    StudyReceipt,
    StudyResult,
    Teacher,
    Weights,
)
from eve_store import JournalEntry, Link, Reader

CONFIDENCE = 0.95
FIGURES = {
    "bytes": "bytes",
    "target bits": "bits_per_weight",
    "model bits": "model_bits_per_weight",
    "train KL": "train_kl",
    "dev KL": "development_kl",
    "fresh KL": "fresh_kl",
    "fresh NLL": "fresh_nll",
}
"""The fields of a `CandidateRow` that the tables show, by the heading of each one's column."""


class LossDifference(msgspec.Struct, frozen=True):
    """A candidate's mean loss less that of the one it is set against, and its paired bootstrap interval."""

    mean: float
    low: float | None
    """It is None, like `high`, where there are too few contexts."""
    high: float | None

    def text(self) -> str:
        return f"{self.mean:+.4f}" + ("" if self.low is None else f" [{self.low:+.4f}, {self.high:+.4f}]")


class FreshScore(msgspec.Struct, frozen=True):
    nll: float
    kl: float
    nll_difference: LossDifference
    kl_difference: LossDifference


class CandidateRow(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    base: str
    repair: str | None
    epoch: int | None
    bytes: int
    bits_per_weight: float
    """The rate over the target weights alone."""
    model_bits_per_weight: float
    """The rate over every parameter, embeddings included."""
    train_kl: float
    development_kl: float
    development_difference: LossDifference
    admitted: bool
    alias_of: str | None
    fresh_nll: float | None
    """The loss on the first fresh window, like `fresh_kl`."""
    fresh_kl: float | None
    fresh: dict[str, FreshScore]


class TeacherRow(msgspec.Struct, frozen=True):
    fresh_nll: float


class FreshWindow(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    tokens: int
    teacher_nll: float
    seen_before: bool
    seen_count: int
    """How many earlier evaluations in the author's store saw any of its tokens."""
    seen_by: list[str]
    """The names of those that this store knows. They are for its owner, and never for a page."""
    no_interval: str | None
    """Why the differences on this window have none."""

    def text(self) -> str:
        unnamed = self.seen_count - len(self.seen_by)
        who = [*self.seen_by, *([f"{unnamed} run(s) of another store"] if unnamed else [])]
        seen = "seen before" + (f" (by {', '.join(who)})" if who else "")
        past = seen if self.seen_before else "no earlier evaluation in this store"
        return f"{self.id}: {self.tokens:,} tokens, teacher NLL {self.teacher_nll:.4f}, {past}"


class Standings(msgspec.Struct, frozen=True, kw_only=True):
    """What a finished study and a try both show."""

    name: str
    development_in_sample: bool
    development_no_interval: str | None
    """Why the differences in development KL have none."""
    roles: dict[str, str | None]
    choices: list[Choice]
    against: str
    """The candidate that every difference is taken from."""
    candidates: list[CandidateRow]

    def catalog_table(self) -> ResultTable:
        candidates = self.candidates
        aliases, excluded = sum(bool(it.alias_of) for it in candidates), sum(not it.admitted for it in candidates)
        caption = (
            "Every candidate, named base+repair@epoch. Aliases, which install the same weights as another and share "
            f"its scores: {aliases}. Not admitted: {excluded}."
        )
        figures = attrgetter(*FIGURES.values())
        rows = [(it.name, *figures(it), _note(it, self.roles)) for it in candidates]
        return ResultTable("catalog", caption, ("candidate", *FIGURES, "note"), rows)

    def roles_table(self, caption: str = "") -> ResultTable:
        by_name, columns = {it.name: it for it in self.candidates}, [it for it in FIGURES if it != "train KL"]
        rows = []
        for it in self.choices:
            figures = (getattr(by_name[it.winner], FIGURES[name]) if it.winner else None for name in columns)
            rows.append((it.role, it.cap, it.winner or "nothing fits", *figures))
        return ResultTable("roles", caption, ("role", "cap", "winner", *columns), rows)

    def table(self, more: Mapping[str, Sequence[Cell]], window: FreshWindow | None = None) -> str:
        """Lays out the catalog's sizes and calibration losses, then `more` columns: of a window, or of a try."""
        catalog = self.catalog_table()
        shown = catalog.only("candidate", "bytes", "target bits", "model bits", "train KL", "dev KL")
        headings = {"dev KL": "dev KL (in-sample)"} if self.development_in_sample else {}
        table = shown.beside({**more, "": [row[-1] for row in catalog.rows]}).text(headings=headings)
        no_interval = window.no_interval if window else self.development_no_interval
        return f"{table}\n{no_interval}" if no_interval else table

    def differences(self, loss: str, differences: list[LossDifference]) -> dict[str, Sequence[Cell]]:
        """Gives a column for `table`."""
        pairs = zip(self.candidates, differences, strict=True)
        cells = [None if row.name == self.against else it.text() for row, it in pairs]
        interval = "" if differences[0].low is None else f" [{CONFIDENCE:.0%}]"
        return {f"{loss} less {self.against}'s{interval}": cells}

    def choices_text(self) -> str:
        bests = [", ".join(filter(None, it.best_of_base.values())) or None for it in self.choices]
        table = self.roles_table().only("role", "cap", "winner").beside({"best of each base": bests})
        return table.text() if self.choices else ""


class StudySummary(Standings, frozen=True, kw_only=True):
    replication: str
    label: str
    attempts: list[str]
    moves: list[str]
    """Each time that it went on under other software or on other hardware."""
    protocol: str
    result: str
    freeze: str
    receipt: str
    target_weights: int
    parameters: int
    teacher: TeacherRow
    windows: list[FreshWindow]

    def text(self, **more: object) -> str:
        parts = [f"{self.name}, replication {self.replication} ({self.label})"]
        for window in self.windows:
            scores = [it.fresh[window.id] for it in self.candidates]
            columns = {"fresh NLL": [it.nll for it in scores], "fresh KL": [it.kl for it in scores]}
            differences = self.differences("fresh KL", [it.kl_difference for it in scores])
            parts.append(f"{window.text()}\n{self.table(columns | differences, window)}")
        ids = {"protocol": self.protocol, "freeze": self.freeze, "result": self.result, "receipt": self.receipt}
        identity = terminal.fields(
            earlier_attempts=", ".join(self.attempts) or None, moved="; ".join(self.moves) or None, **ids, **more
        )
        return "\n\n".join(filter(None, [*parts, self.choices_text(), identity]))


def _note(row: CandidateRow, roles: dict[str, str | None]) -> str:
    notes = [f"wins {role}" for role, winner in roles.items() if winner == row.name]
    notes += [f"alias of {row.alias_of}"] if row.alias_of else []
    return ", ".join(notes if row.admitted else [*notes, "not admitted"])


def summarize(store: Reader, link: Link, against: str | None = None, *, name_others: bool = True) -> StudySummary:
    """`against` names a candidate or a role. By default it is the first role's winner.

    Whatever is to be handed on must not `name_others`: the runs that saw a window before.
    """
    receipt = store.load(link, StudyReceipt)
    protocol, result = store.load(receipt.protocol, StudyProtocol), store.load(receipt.result, StudyResult)
    catalog, evaluation = store.load(result.catalog, Catalog), store.load(result.evaluation, Evaluation)
    weights = store.load(store.load(result.teacher, Teacher).weights, Weights)
    seen_by = store.load(opening(history(store, receipt.journal), "evaluate"), Exposure).seen_by
    windows = [
        FreshWindow(
            id=terms.id,
            tokens=terms.tokens,
            teacher_nll=fmean(store.load(evaluation.windows[terms.id].teacher, Losses).nll),
            seen_before=terms.previously_seen or bool(seen_by[terms.id]),
            seen_count=len(seen_by[terms.id]),
            seen_by=names_of(store, seen_by[terms.id]) if name_others else [],
            no_interval=too_few(terms.contexts, "context"),
        )
        for terms in protocol.fresh
    ]
    return StudySummary(
        **msgspec.structs.asdict(standings(store, receipt.name, protocol, weights, catalog, evaluation, against)),
        replication=receipt.replication,
        label=receipt.label,
        moves=list(describe_moves(store, history(store, receipt.journal))),
        attempts=[store.load(attempt, JournalEntry).replication for attempt in receipt.attempts],
        protocol=receipt.protocol.id,
        result=receipt.result.id,
        freeze=receipt.freeze.id,
        receipt=link.id,
        target_weights=protocol.target_weights,
        parameters=weights.parameters,
        teacher=TeacherRow(windows[0].teacher_nll),
        windows=windows,
    )


def standings(
    store: Reader,
    name: str,
    protocol: StudyProtocol,
    weights: Weights,
    catalog: Catalog,
    evaluation: Evaluation,
    against: str | None = None,
) -> Standings:
    against = selection.selected(catalog)[0] if against is None else resolve_name(catalog, against)
    return Standings(
        name=name,
        development_in_sample=protocol.calibration.base_fit == "all",
        development_no_interval=too_few(protocol.calibration.development_contexts, "development context"),
        roles=catalog.roles,
        choices=catalog.choices,
        against=against,
        candidates=_rows(store, protocol, weights, catalog, evaluation, against),
    )


def _rows(
    store: Reader, protocol: StudyProtocol, weights: Weights, catalog: Catalog, evaluation: Evaluation, against: str
) -> list[CandidateRow]:
    split = protocol.calibration.train_contexts
    development = _differences(
        {it.name: store.load(it.losses, Losses).kl[split:] for it in catalog.candidates}, against
    )
    fresh: dict[str, dict[str, FreshScore]] = {name: {} for name in development}
    for id in (terms.id for terms in protocol.fresh):
        losses = {name: store.load(link, Losses) for name, link in evaluation.windows[id].candidates.items()}
        nll = _differences({name: it.nll for name, it in losses.items()}, against)
        kl = _differences({name: it.kl for name, it in losses.items()}, against)
        for name, it in losses.items():
            fresh[name][id] = FreshScore(fmean(it.nll), fmean(it.kl), nll[name], kl[name])
    listed = []
    for candidate in catalog.candidates:
        first = next(iter(fresh[candidate.name].values()), None)
        shown = {
            key: value
            for key, value in msgspec.structs.asdict(candidate).items()
            if key in CandidateRow.__struct_fields__
        }
        row = CandidateRow(
            **shown,
            bits_per_weight=8 * candidate.bytes / protocol.target_weights,
            model_bits_per_weight=8 * (candidate.bytes + weights.other_bytes) / weights.parameters,
            development_difference=development[candidate.name],
            fresh_nll=first.nll if first else None,
            fresh_kl=first.kl if first else None,
            fresh=fresh[candidate.name],
        )
        listed.append(row)
    return listed


def _differences(losses: dict[str, list[float]], against: str) -> dict[str, LossDifference]:
    paired = (np.array(list(losses.values())) - losses[against]).T
    bounds = (
        [it.tolist() for it in bootstrap(paired, CONFIDENCE)] if len(paired) >= FEWEST else [[None] * len(losses)] * 2
    )
    return dict(zip(losses, map(LossDifference, paired.mean(0).tolist(), *bounds), strict=True))
