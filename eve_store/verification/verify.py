"""Verifies one ref, a whole store, or a pack file. It reads every byte and changes nothing."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol, TypedDict, Unpack

import msgspec

from eve_store.errors import Damage, InvalidInput, InvalidRecord, LimitExceeded, VerificationFailed
from eve_store.extensions import CHECKERS, OPENERS, installed
from eve_store.objects.kinds import JournalEntry, Signature
from eve_store.objects.records import Link, parse, split_kind
from eve_store.packs.pack_index import ACTIVE, RETIRED
from eve_store.read.lookup import refs_for
from eve_store.read.pack_view import PackView, is_pack, open_pack
from eve_store.read.paths import labelled_links
from eve_store.read.reader import Reader
from eve_store.read.walk import Visit, walk
from eve_store.refs.names import is_reserved
from eve_store.refs.refs import ListedRefs, Ref
from eve_store.refs.related import RelatedRefs
from eve_store.store.overwritten import describe_overwritten
from eve_store.store.store import Store
from eve_store.verification import files as file_checks
from eve_store.verification.checks import Check, CheckContext, Checker, Report, check_from_error, concluded
from eve_store.verification.graph import GraphCheck


class Options(TypedDict, total=False):
    expect: str | Sequence[str]  # ids, each of a target or of a record that a target links to directly
    trusted_keys: Sequence[str | Path]  # public keys, as files or in hexadecimal; one must have signed each target
    complete: bool  # whether anything that is not checked fails
    model: Path | None  # for checkers
    tokenizer: Path | None


class Opener(Protocol):
    """Verifies a file that is not a pack, such as an archive that holds one. None means a file of another kind."""

    def __call__(self, path: Path, **options: Unpack[Options]) -> Report | None: ...


def verify(store: Reader, target: str | Link, **options: Unpack[Options]) -> Report:
    """Check all that a ref or object reaches, its signatures, and the files through which they are found."""
    check_options(options)
    related = RelatedRefs(store.refs)
    try:
        link, refs = refs_for(store, target)
        refs = refs or [Ref(link.id, link, "", withheld=_inside_withheld(store, link))]
        signed = related.with_signatures(refs)
    except (Damage, InvalidRecord) as fault:
        return _unreadable("refs", fault, target if isinstance(target, str) else target.id)
    graph = GraphCheck(store, signed, related)
    files = _summary(
        "packs", f"{len(graph.packs):,} table(s) intact", file_checks.pack_failures(store.packs, graph.packs)
    )
    return _report(store, refs, graph, files + _store_files(store), options)


def verify_all(store: Store, **options: Unpack[Options]) -> Report:
    """Check every ref, and every byte of every file in the store, whether a ref needs it or not."""
    check_options(options)
    store.require()
    refs, failures = file_checks.read_all_refs(store)
    graph = GraphCheck(store, refs, RelatedRefs(store.refs))
    packs = store.packs.pack_names(ACTIVE, RETIRED)
    files = _summary("refs", f"{len(refs):,} intact", failures)
    files += _summary("packs", f"{len(packs):,} intact", file_checks.pack_failures(store.packs, packs, graph.hashed))
    files += _summary(
        "memo", "every entry is intact, or torn by a power cut and so a miss", file_checks.memo_failures(store)
    )
    report = _report(store, refs, graph, files + _store_files(store), options, whole_store=True)
    return msgspec.structs.replace(report, notes=[*report.notes, *describe_overwritten(store, refs)])


def verify_file(path: Path, base: Reader | None = None, **options: Unpack[Options]) -> Report:
    """Verify a pack, or give for any other file the report of the first installed opener that knows it."""
    path = Path(path)
    for name, entry in {} if is_pack(path) else installed(OPENERS).items():
        try:
            opener: Opener = entry.load()
            if report := opener(path, **options):
                return report
        except InvalidInput:
            raise
        except Exception as error:
            return _unopened(msgspec.structs.replace(check_from_error(name, error), path=str(path)))
    return verify_pack(path, base, **options)


def verify_pack(path: Path, base: Reader | None = None, **options: Unpack[Options]) -> Report:
    """Check every ref and every byte of a pack file. `base` supplies what an incremental pack leaves out."""
    try:
        with open_pack(path, base) as view:
            view.budget = view.own.budget()
            return verify_view(view, **options)
    except (Damage, InvalidRecord, LimitExceeded) as fault:
        return _unreadable("packs", fault, str(path))


def verify_view(view: PackView, **options: Unpack[Options]) -> Report:
    check_options(options)
    refs = view.refs.entries()
    graph = GraphCheck(view, refs, RelatedRefs(view.refs))
    files = _summary("packs", "every byte is intact", file_checks.pack_failures(view.own, [""], graph.hashed))
    if view.manifest.incremental and graph.missing:
        graph.failures.insert(0, Check("base", "failed", "the pack is incremental, and its base is not in this store"))
    return _report(view, refs, graph, files, options)


def verify_selection(
    holder: Reader, selected: Sequence[Ref], moved: Iterable[Link], **options: Unpack[Options]
) -> Report:
    """Check refs as their receiver will have them: with no other ref beside them. The caller hashes `moved`."""
    source = Reader(holder.packs, ListedRefs(selected), holder.budget)
    refs = list(selected)
    return _report(source, refs, GraphCheck(source, refs, RelatedRefs(source.refs), moved), [], options)


def check_options(options: Options) -> None:
    """Refuse a mistyped id or key before the long work, and not after it."""
    expected_ids(options)
    for key in options.get("trusted_keys") or ():
        from eve_store.verification.signatures import read_public_key

        read_public_key(key)


def require_verified(report: Report, refusal: str) -> None:
    if failures := report.failures:
        first, more = failures[0], f" (and {len(failures) - 1:,} more)" if len(failures) > 1 else ""
        raise VerificationFailed(
            f"{refusal}: the check {first.name!r} failed at {first.path or '.'}: {first.detail}{more}"
        )


def _report(
    source: Reader, refs: list[Ref], graph: GraphCheck, files: list[Check], options: Options, whole_store: bool = False
) -> Report:
    context = CheckContext(source, options.get("model"), options.get("tokenizer"), whole_store)
    targets = [ref for ref in refs if not is_reserved(ref.name)] or refs
    checks = [*_graph_summary(graph), *files, *_foreign_checks(context, refs, graph)]
    checks += [_expectation(source, targets, graph, id) for id in expected_ids(options)]
    if keys := options.get("trusted_keys"):
        from eve_store.verification.signatures import trust_checks

        checks += trust_checks(targets, [record for _, record in graph.own.values()], keys)
    names, notes = [ref.name for ref in refs], list(dict.fromkeys(context.notes))
    report = Report("verified", checks, len(graph.withheld), names, len(graph.hashed), graph.bytes, notes)
    return concluded(report, options.get("complete", False))


def _graph_summary(graph: GraphCheck) -> Iterator[Check]:
    kinds = [type(record) for _, record in graph.own.values()]
    passes = {
        "objects": (len(graph.hashed), f"match their ids ({graph.bytes:,} bytes)"),
        "records": (len(kinds) + len(graph.foreign), "are canonical and well formed"),
        "journals": (kinds.count(JournalEntry), "entries are in order, each under its ref"),
        "signatures": (kinds.count(Signature), "are valid, which says nothing of who holds the keys"),
    }
    yield from graph.failures
    for name, (count, detail) in passes.items():
        if count and all(check.name != name for check in graph.failures):
            yield Check(name, "passed", f"{count:,} {detail}")
    if graph.withheld:
        detail = f"{len(graph.withheld):,} private object(s) are absent; they and all behind them are taken on trust"
        yield Check("withheld", "not-checked", detail, graph.paths.of(graph.withheld[0]))


def _store_files(source: Reader) -> list[Check]:
    if not isinstance(source, Store):
        return []
    format = _summary("format", "version 1", file_checks.format_failures(source))
    return format + _summary("indexes", "every index is intact", file_checks.index_failures(source))


def _summary(name: str, detail: str, failures: Iterable[Check]) -> list[Check]:
    return list(failures) or [Check(name, "passed", detail)]


def _unreadable(name: str, fault: object, path: str) -> Report:
    return Report("failed", [Check(name, "failed", str(fault), path)], 0, [], 0, 0)


def _unopened(check: Check) -> Report:
    """Report a file that could not be opened.

    An opener that lacks a library says nothing against the file. Nor can a file that nobody read be verified.
    """
    unread = Check("opened", "failed", "nothing in the file could be read here, so it is not verified", check.path)
    return Report("failed", [check] if check.status == "failed" else [check, unread], 0, [], 0, 0)


def _inside_withheld(source: Reader, link: Link) -> bool:
    """Tell whether an object without a ref lies under one that may lack its private objects."""
    targets = [ref.target for ref in source.refs.entries() if source.refs.may_withhold(ref)]
    return any(visit.link.id == link.id for visit in walk(source, targets))


def _foreign_checks(context: CheckContext, refs: list[Ref], graph: GraphCheck) -> Iterator[Check]:
    if not graph.foreign:
        return
    checkers = installed(CHECKERS)
    targets = {ref.target.id for ref in refs}

    def checks_of(visit: Visit, name: str, entry: str) -> Iterator[Check]:
        try:
            checker: Checker = checkers[entry].load()
            yield from checker(context, visit.link)
        except Exception as error:
            yield check_from_error(name, error)

    for visit in graph.foreign:
        name = split_kind(visit.kind)[0]
        if entry := next((it for it in (name, f"*-{name.rpartition('-')[2]}") if it in checkers), None):
            path = graph.paths.of(visit)
            checks = checks_of(visit, name, entry)
            yield from (msgspec.structs.replace(check, path=check.path or path) for check in checks)
        elif visit.link.id in targets:
            detail = f"no checker for {visit.kind} is installed, so what it claims is taken on trust"
            yield Check(name, "not-checked", detail, graph.paths.of(visit))


def expected_ids(options: Options) -> list[str]:
    given = options.get("expect") or ()
    ids = [id.lower() for id in ([given] if isinstance(given, str) else given)]
    for id in ids:
        if not re.fullmatch("[0-9a-f]{64}", id):
            raise InvalidInput(f"an expected id needs all 64 hexadecimal digits, since a prefix can be forged: {id!r}")
    return ids


def _expectation(source: Reader, refs: list[Ref], graph: GraphCheck, id: str) -> Check:
    for ref in refs:
        if ref.target.id == id:
            return Check("expect", "passed", f"{id} is the target itself, and pins all that it reaches", ref.name)
    well_formed = {*graph.own, *(visit.link.id for visit in graph.foreign)}
    for ref in refs:
        if ref.target.type == "record" and ref.target.id in well_formed:
            for path, link in labelled_links(parse(source.fetch(ref.target.id))):
                if link.id == id and link.type == "record":
                    return Check("expect", "passed", f"{id} is the target's `{path}`, and pins only that", ref.name)
    return Check("expect", "failed", f"{id} is neither the target nor a record that it links to directly")
