"""The private parts that an author may add to a release: the winners' envelopes, and the plugins' source."""

from collections.abc import Callable, Mapping

from eve_runner.errors import EveError
from eve_runner.graph.code import OWN_PACKAGES, closure_id
from eve_runner.graph.trace import Trace
from eve_runner.inputs.pins import FilePin
from eve_runner.release.layout import PLUGINS, WEIGHTS, pin_of
from eve_runner.runs.checks import require
from eve_runner.runs.provenance import Package, Provenance
from eve_runner.runs.receipt import Receipt, code_that_ran
from eve_runner.runs.registry import kind_of_run
from eve_store import CheckFailed, Link, Reader


def weight_members(store: Reader, link: Link) -> dict[str, Link]:
    kind = kind_of_run(store, link)
    if kind.weights is None:
        raise EveError(
            f"a run of the kind {kind.name!r} has no weights of its own; any that it used go with their own run"
        )
    return {_weights_name(pin_of(store, it).sha256): it for it in kind.weights.files(store, link)}


def plugin_members(store: Reader, receipt: Receipt) -> dict[str, bytes]:
    """Gives the plugins' source as it ran, whatever is installed now."""
    members: dict[str, bytes] = {}
    for name, package in store.load(receipt.provenance, Provenance).packages.items():
        if name not in OWN_PACKAGES:
            if not store.has_all(package):
                raise EveError(f"the source of the plugin {name} is private and not in this store")
            members |= {PLUGINS + path: store.read_bytes(it) for path, it in store.load(package, Package).files.items()}
    return members


def check_weights(store: Reader, link: Link, pins: Mapping[str, FilePin], read: Callable[[str], bytes]) -> str:
    for member, pin in pins.items():
        require(member == _weights_name(pin.sha256), f"{member} is not named by its SHA-256")
    kind = kind_of_run(store, link)
    if kind.weights is None:
        raise CheckFailed(f"{next(iter(pins))} is no part of the run: its kind, {kind.name!r}, has no weights")
    return kind.weights.check(store, link, pins, read)


def check_plugins(store: Reader, receipt: Receipt, pins: Mapping[str, FilePin]) -> str:
    """Checks the plugins' source by its hashes alone."""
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


def _weights_name(sha256: str) -> str:
    return f"{WEIGHTS}{sha256}.eeb1"
