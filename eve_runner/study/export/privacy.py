"""Tells the leak scan what a study keeps private: its corpora, the teacher's activations and all that was fitted."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec

from eve_runner.runs.secrets import PAYLOAD, TOKENS, WEIGHTS, Privacy, kind_name
from eve_runner.study.records.stored import Exposure
from eve_store import JournalEntry, Visit, some_of


class StudyPrivacy(Privacy):
    holds = {
        "eve.window": TOKENS,
        "eve.teacher-targets": "the teacher's activations",
        "eve.fresh-teacher": "the teacher's activations",
        "eve.block-statistics": "statistics of activations",
        "eve.surveys": "statistics of weights",
        "eve.checkpoint": "fitted arrays",
        "eve.fitted": PAYLOAD,
        "eve.frame": PAYLOAD,
        "eve.envelope": PAYLOAD,
    }
    may_show = ("eve.window",)  # where its tokens were sampled

    def input_label(self, field: str) -> str | None:
        return "corpus text" if field.startswith("data.") else super().input_label(field)

    def note_public(self, visit: Visit) -> bool:
        if kind_name(visit) == "eve.study-weights":
            self.secrets.digests |= dict.fromkeys(msgspec.json.decode(visit.data)["sha256"].values(), WEIGHTS)
        return False

    def findings(self, visit: Visit, allowed: Sequence[str], scan: Callable[[bytes], Iterable[str]]) -> Iterable[str]:
        return self._names_of_others(visit, allowed) if kind_name(visit) == "eve.exposure" else ()

    def _names_of_others(self, visit: Visit, allowed: Sequence[str]) -> Iterator[str]:
        """An earlier Eve wrote who had seen a study's tokens by name. Its own attempts are published in any case."""
        in_journal = visit.parent and kind_name(visit.parent) == "eve.journal-entry"
        entry = self.store.load(visit.parent.link, JournalEntry) if visit.parent and in_journal else None
        seen_by = {it for runs in self.store.load(visit.link, Exposure).seen_by.values() for it in runs if "/" in it}
        if others := sorted(it for it in seen_by - set(allowed) if not (entry and it.startswith(f"{entry.name}/"))):
            yield f"the names of other runs ({some_of(others, 4)}); run the study again under another name"
