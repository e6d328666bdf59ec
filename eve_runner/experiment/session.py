"""Experiments from a notebook: one loaded model, specs as Python objects, and results as labelled arrays."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from contextlib import ExitStack, closing
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from eve_runner.errors import EveError, SpecError
from eve_runner.experiment.records.selection import DescribedText, describe_text
from eve_runner.experiment.resolve.prompts import PinnedSubject
from eve_runner.experiment.resolve.resolution import resolve
from eve_runner.experiment.run.running import compute
from eve_runner.experiment.spec.experiment import ExperimentModel
from eve_runner.graph.executor import Executor
from eve_runner.graph.progress import Progress
from eve_runner.graph.workspace import Workspace
from eve_runner.runs.arguments import Where, open_store
from eve_runner.spec.bounds import require_bounded
from eve_runner.spec.reading import SpecDocument, convert

if TYPE_CHECKING:
    from eve_runner.experiment.session_result import SessionResult


class Session:
    """Keeps a model loaded between runs. Nothing gets a ref until a result is saved.

    >>> session = Session("openai-community/gpt2")
    >>> result = session.run(inputs={"a": "The capital of France is"}, lens={"targets": [" Paris"]})
    >>> result.lens("a").target_rank
    >>> result.save("paris")
    """

    def __init__(
        self,
        model: str | PathLike[str] | Mapping[str, Any],
        *,
        store: Where = None,
        execution: Mapping[str, Any] | None = None,
        memoize: bool = True,
        progress: bool = False,
    ) -> None:
        """`model` is a Hub id, a path, or a spec's `[model]` table. `execution` is the default for each run."""
        if not isinstance(model, Mapping):
            model = {"id": model} if isinstance(model, str) and not Path(model).exists() else {"path": str(model)}
        table, _ = convert(_plain(model), ExperimentModel, "model")
        table.check()
        self.store = open_store(store)
        self._tables = {"model": _plain(model), "execution": _plain(execution or {})}
        self._memoize, self._progress = memoize, progress
        self._subject = PinnedSubject(table, Path.cwd())
        self._workspace: Workspace | None = Workspace(self.store, self._subject.pinned)
        lease = ExitStack()
        lease.enter_context(self.store.hold())  # so that gc leaves unsaved results alone
        self._release = weakref.finalize(self, lease.close)

    def run(self, spec: Mapping[str, Any] | None = None, /, **tables: Any) -> SessionResult:
        """Run a spec, given as one mapping, as its tables by keyword, or both.

        `schema`, `experiment` and `model` may be left out, and `inputs` may map ids to texts. `model` may hold only
        a `candidate`, which is installed for this run.
        """
        from eve_runner.experiment.session_result import SessionResult

        if self._workspace is None:
            raise EveError("this session is closed")
        given = _plain({**(spec or {}), **tables})
        if isinstance(inputs := given.get("inputs"), dict):
            given["inputs"] = [{"id": id, "text": text} for id, text in inputs.items()]
        for name, own in {**self._tables, "experiment": {"name": "session"}}.items():
            given[name] = own | given.get(name, {}) if isinstance(given.get(name, {}), dict) else given[name]
        model, kept = given["model"], self._tables["model"]
        if isinstance(model, dict) and any(model[key] != kept.get(key) for key in model.keys() - {"candidate"}):
            raise SpecError("model", "a session keeps its model, so only `candidate` can be given for one run")
        experiment = resolve(
            SpecDocument({"schema": "eve.experiment.v1", **given}, None, Path.cwd()), self.store, self._subject
        )
        if experiment.spec.output.directory:
            raise SpecError("output.directory", "a session writes no files; save the result, then export it")
        with closing(Progress(self._progress)) as progress:
            executor = Executor(self._workspace, experiment.protocol.seed, progress, self._memoize)
            return SessionResult(self.store, compute(experiment, executor))

    def tokenize(self, text: str, match_span: str | None = None) -> DescribedText:
        return describe_text(self._subject.encoder.tokenizer, text, match_span)

    def close(self) -> None:
        """Let go of the model. From now on, gc may delete what was not saved."""
        self._workspace = None
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _plain(value: Mapping[str, Any]) -> dict[str, Any]:
    """Turns any mix of dicts, Eve's tables, ranges, paths and arrays into what a TOML parser would give."""

    def convert_other(item: Any) -> Any:
        if isinstance(item, range | PathLike):
            return list(item) if isinstance(item, range) else str(item)
        if hasattr(item, "to_numpy"):
            item = item.to_numpy()
        if hasattr(item, "tolist"):
            return item.tolist()
        raise EveError(f"a spec cannot hold a {type(item).__name__}")

    require_bounded(value)
    plain: dict[str, Any] = msgspec.to_builtins(dict(value), enc_hook=convert_other)
    return plain
