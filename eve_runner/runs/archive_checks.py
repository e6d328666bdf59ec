"""The checks that `eve-store verify` makes on an archive."""

from collections.abc import Iterator

from eve_runner.eeb1.envelope import state_of
from eve_runner.runs.archives import Archive, decoded_weights, folder_pins, scored_state
from eve_runner.runs.checks import require
from eve_runner.runs.provenance import Provenance
from eve_store import Check, CheckContext, Link, run_check


def check_archive(context: CheckContext, link: Link) -> Iterator[Check]:
    store, archive = context.store, context.store.load(link, Archive)

    def inputs() -> str:
        sources = store.load(archive.provenance, Provenance).needed_sources
        for field, source in sources.items():
            held = field in archive.inputs and folder_pins(store, archive.inputs[field]) == source.files
            require(held, f"the archive does not hold the files that {field} pins")
        return f"the files of {', '.join(sources)} are those that the run pinned"

    def decoded() -> str:
        for name, it in archive.decoded.items():
            same = state_of(decoded_weights(store, it)) == scored_state(store, it)
            require(same, f"the decoded weights of {name} are not the ones that were scored")
        return f"the decoded weights of {', '.join(archive.decoded)} are the ones that were scored"

    yield run_check("archived inputs", inputs)
    if archive.decoded:
        yield run_check("archived candidates", decoded)
