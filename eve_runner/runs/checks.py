"""The checks that `eve-store verify` makes on the receipt of any run."""

from collections.abc import Iterator

from eve_runner.graph.code import OWN_PACKAGES, RUNNER, closure_id
from eve_runner.graph.trace import Trace
from eve_runner.runs.provenance import Package, Provenance
from eve_runner.runs.receipt import Receipt
from eve_store import Check, CheckContext, CheckFailed, Content, Link, Reader, Withheld, run_check

NOTHING_MEASURED = (
    "No model was run and nothing was measured again: the records agree with each other, which does not show that "
    "their figures are true. `eve audit` measures them again."
)


def require(condition: object, fault: str) -> None:
    if not condition:
        raise CheckFailed(fault)


def stored_code_id(store: Reader, package: Link) -> str:
    files = store.load(package, Package).files
    return closure_id({path: store.load(link, Content).sha256 for path, link in files.items()})


def require_source(store: Reader, provenance: Provenance, name: str, id: str, part: Link | None) -> None:
    """Holds a code id to the run's stored source: to the `part` of the package that it covers, or else to all of it."""
    require(name in provenance.packages, f"the source of {name} is not recorded")
    whole, fault = provenance.packages[name], f"the stored source of {name} is not the code that ran"
    require(stored_code_id(store, part or whole) == id, fault)
    if part:
        require(store.load(part, Package).files.items() <= store.load(whole, Package).files.items(), fault)


def source_that_ran(store: Reader, receipt: Receipt) -> dict[str, str]:
    """Gives the id of the whole source of each package that ran. A plugin's is the one in its steps' keys."""
    packages = store.load(receipt.provenance, Provenance).packages
    keyed = {name: id for step in store.load(receipt.trace, Trace).steps for name, id in step.recipe.code.items()}
    return keyed | {name: stored_code_id(store, link) for name, link in packages.items() if name in OWN_PACKAGES}


def check_run(context: CheckContext, receipt: Receipt) -> Iterator[Check]:
    store = context.store
    context.notes.append(NOTHING_MEASURED)

    def step_graph() -> str:
        trace = store.load(receipt.trace, Trace)
        faults = trace.faults()
        require(not faults, "; ".join(faults))
        return f"the keys of {len(trace.steps)} steps recompute, and each step's inputs are earlier outputs"

    def source_closure() -> str:
        provenance = store.load(receipt.provenance, Provenance)
        steps = store.load(receipt.trace, Trace).steps
        for name, id in sorted({pair for step in steps if not step.is_carried for pair in step.recipe.code.items()}):
            part = (provenance.code or {}).get(id) if name == RUNNER else None
            require_source(store, provenance, name, id, part)
        for name, id in sorted({pair for step in steps if step.is_carried for pair in step.recipe.code.items()}):
            if (earlier := (provenance.earlier_code or {}).get(id)) is None:
                raise Withheld(f"the run began under a version of {name}, {id[:12]}, whose source it did not store")
            require(
                stored_code_id(store, earlier) == id, f"the stored earlier source of {name} is not the code that ran"
            )
        return f"the stored source of {', '.join(provenance.packages)} is what the steps name"

    yield run_check("step graph", step_graph)
    yield run_check("source closure", source_closure)
