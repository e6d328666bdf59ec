"""The checks that `eve-store verify` makes on the receipt of any run."""

from collections.abc import Iterator

from eve_runner.graph.code import closure_id
from eve_runner.graph.trace import Trace
from eve_runner.runs.provenance import Package, Provenance
from eve_runner.runs.receipt import Receipt
from eve_store import Check, CheckContext, CheckFailed, Content, Link, Reader, run_check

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


def check_run(context: CheckContext, receipt: Receipt) -> Iterator[Check]:
    store = context.store
    context.notes.append(NOTHING_MEASURED)

    def step_graph() -> str:
        trace = store.load(receipt.trace, Trace)
        faults = trace.faults()
        require(not faults, "; ".join(faults))
        return f"the keys of {len(trace.steps)} steps recompute, and each step's inputs are earlier outputs"

    def source_closure() -> str:
        packages = store.load(receipt.provenance, Provenance).packages
        used = {pair for step in store.load(receipt.trace, Trace).steps for pair in step.recipe.code.items()}
        for name, code in sorted(used):
            require(name in packages, f"the source of {name} is not recorded")
            require(
                stored_code_id(store, packages[name]) == code, f"the stored source of {name} is not the code that ran"
            )
        return f"the stored source of {', '.join(packages)} is what the steps name"

    yield run_check("step graph", step_graph)
    yield run_check("source closure", source_closure)
