"""Writing a study out: its records as JSON, or one candidate in an export format."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
from msgspec.structs import replace

from eve_plugins import PluginError, installed
from eve_runner.errors import EveError, SpecError
from eve_runner.runs.audit.scratch import Scratch
from eve_runner.runs.outcomes import Export
from eve_runner.runs.recovery import recover_model
from eve_runner.spec.plugin_tables import PluginTable, load_table, resolve_table, with_version
from eve_runner.study.export.candidate import StoredCandidate
from eve_runner.study.records.candidates import find_candidate
from eve_runner.study.records.finished import RecordedStudy
from eve_runner.study.records.lending import lend_envelopes
from eve_runner.study.records.stored import StudyReceipt, StudyResult
from eve_runner.study.results.summary import summarize
from eve_store import Link, Store, staged_directory


def export_records(store: Store, link: Link, directory: Path) -> Export:
    receipt = store.load(link, StudyReceipt)
    result = store.load(receipt.result, StudyResult)
    records = {"receipt": link, "protocol": receipt.protocol, "freeze": receipt.freeze, "result": receipt.result}
    with staged_directory(directory) as staging:
        # The records keep their stored bytes, so that `sha256sum` gives their ids.
        for name, record in (records | {"catalog": result.catalog, "audit": result.audit}).items():
            (staging / f"{name}.json").write_bytes(store.read(record))
        (staging / "summary.json").write_bytes(
            msgspec.json.format(msgspec.json.encode(summarize(store, link, name_others=False)))
        )
    return _written(directory)


def export_candidate(
    store: Store,
    link: Link,
    directory: Path,
    name: str,
    format: str,
    given: Sequence[Path],
    options: Mapping[str, Any] | None = None,
) -> Export:
    """Write a candidate in the format that a plugin provides under that name, with that format's `options`."""
    table = _format_table(format, options or {})
    writer, chosen = load_table("format", table)
    run = RecordedStudy(store, link)
    with TemporaryDirectory() as folder, staged_directory(directory) as staging, ExitStack() as stack:
        scratch = Scratch(Path(folder), store)
        lend_envelopes(scratch, [it.envelope for it in run.catalog.candidates], given)
        found = find_candidate(scratch, link, name)
        find_model = partial(recover_model, store, run.provenance, found.model, given)
        writer.write(StoredCandidate(scratch, found, format, find_model, stack), staging, chosen)
        if not any(staging.iterdir()):
            raise EveError(f"the format {format!r} wrote no file")
    return replace(_written(directory), format=with_version(table))


def _format_table(format: str, options: Mapping[str, Any]) -> PluginTable:
    try:
        installed().find("format", format)
    except PluginError as error:
        raise EveError(str(error)) from None
    if "kind" in options:
        raise SpecError("options.kind", "unknown key; the format's name is given apart from its options")
    return resolve_table("options", "format", {"kind": format, **options})[0]


def _written(directory: Path) -> Export:
    return Export(directory=str(directory), files=sorted(path.name for path in directory.iterdir()))
