"""Gives the typed call of `eve try`, which is a study's own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from eve_runner.api.runs import computing
from eve_runner.errors import EveError
from eve_runner.runs.arguments import Spec, Where, open_spec, open_store
from eve_runner.study.kind import STUDY, trial

if TYPE_CHECKING:
    from eve_runner.study.run.trial import Trial


def try_study(
    spec: Spec, *, store: Where = None, workers: int | None = None, cluster: str | None = None, progress: bool = False
) -> Trial:
    """Take a study as far as its selection, with no journal, no ref and no fresh data."""
    kind, document = open_spec(spec)
    if kind is not STUDY:
        raise EveError(f"only a study can be tried; a run of the kind {kind.name!r} spends no journal, so just run it")
    with computing(progress, workers, cluster) as (shown, pool):
        return trial(document, open_store(store), shown, pool)
