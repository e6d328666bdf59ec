"""The private parts that an author may add to a release: the winners' envelopes, and the plugins' source."""

from collections.abc import Callable, Mapping

from eve_runner.eeb1.envelope import read_envelope
from eve_runner.errors import EveError
from eve_runner.graph.code import OWN_PACKAGES, closure_id
from eve_runner.graph.trace import Trace
from eve_runner.inputs.pins import FilePin
from eve_runner.release.attestations import code_that_ran
from eve_runner.release.layout import PLUGINS, WEIGHTS, pin_of
from eve_runner.runs.checks import require
from eve_runner.runs.provenance import Package, Provenance
from eve_runner.runs.receipt import Receipt
from eve_runner.study.records.selection import selected
from eve_runner.study.records.stored import Catalog, Envelope, StudyReceipt, StudyResult
from eve_runner.study.verify.decodability import Decoder
from eve_store import Link, Reader


def weight_members(store: Reader, receipt: Receipt) -> dict[str, Link]:
    if not isinstance(receipt, StudyReceipt):
        raise EveError("an experiment has no weights of its own; those of a candidate are released with its study")
    files = [it.data for it in _winners(store, receipt).values()]
    return {_weights_name(pin_of(store, it).sha256): it for it in files}


def plugin_members(store: Reader, receipt: Receipt) -> dict[str, bytes]:
    """As it ran, whatever is installed now."""
    members: dict[str, bytes] = {}
    for name, package in store.load(receipt.provenance, Provenance).packages.items():
        if name not in OWN_PACKAGES:
            if not store.has_all(package):
                raise EveError(f"the source of the plugin {name} is private and not in this store")
            members |= {PLUGINS + path: store.read_bytes(it) for path, it in store.load(package, Package).files.items()}
    return members


def check_weights(store: Reader, receipt: Receipt, pins: Mapping[str, FilePin], read: Callable[[str], bytes]) -> str:
    """A recorded header holds the checksum of every frame, and so fixes every byte of its envelope."""
    winners = _winners(store, receipt) if isinstance(receipt, StudyReceipt) else {}
    decoder, found = Decoder(code_that_ran(store.load(receipt.trace, Trace))), []
    for member, pin in pins.items():
        require(member == _weights_name(pin.sha256), f"{member} is not named by its SHA-256")
        require(pin.size in {it.size for it in winners.values()}, f"{member} has the length of no winner's envelope")
        header, pieces = read_envelope(read(member))
        names = [name for name, it in winners.items() if it.header == header]
        require(names, f"{member} is not the envelope of a winner")
        for name in names:
            decoder.hold(name, pieces, winners[name].state)
        found += names
    missing = [name for name in winners if name not in found]
    require(not missing, f"the envelope of {', '.join(missing)} is missing")
    decoder.require_all_checked()
    return f"the envelopes of {', '.join(winners)} are the recorded ones, and decode to the recorded weights"


def check_plugins(store: Reader, receipt: Receipt, pins: Mapping[str, FilePin]) -> str:
    """By their hashes alone."""
    code = code_that_ran(store.load(receipt.trace, Trace))
    plugins = {id: package for package, id in code.items() if package not in OWN_PACKAGES}
    roots: dict[str, dict[str, str]] = {}
    for member, pin in pins.items():
        path = member.removeprefix(PLUGINS)
        roots.setdefault(path.partition("/")[0], {})[path] = pin.sha256
    for root, digests in roots.items():
        require(plugins.pop(closure_id(digests), None), f"{PLUGINS}{root} is not the source of a plugin that ran")
    require(not plugins, f"the source of {', '.join(plugins.values())} is missing")
    return f"the source of {', '.join(roots)} is what the steps name; none of it was imported"


def _winners(store: Reader, receipt: StudyReceipt) -> dict[str, Envelope]:
    catalog = store.load(store.load(receipt.result, StudyResult).catalog, Catalog)
    return {name: store.load(catalog.by_name[name].envelope, Envelope) for name in selected(catalog)}


def _weights_name(sha256: str) -> str:
    return f"{WEIGHTS}{sha256}.eeb1"
