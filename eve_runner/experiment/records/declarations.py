"""Whether prompts from a file may be published.

The receipt says so in its notes, which leaves every id, and every record's type, as it is without them.
"""

from eve_runner.experiment.records.stored import ExperimentReceipt
from eve_runner.inputs.pins import Source
from eve_runner.runs.provenance import Provenance

REMEDY = "to publish them, give that input `public = true` and run the spec again"
WITHHELD = (
    "Only this run's name, description, ids and provenance can be published. "
    f"It rests on prompts from a file that were not declared public; {REMEDY}."
)


def declaration(field: str) -> str:
    return f"The author declared the prompts of {field} public."


def prompt_files(receipt: ExperimentReceipt, provenance: Provenance, *, declared: bool) -> dict[str, Source]:
    """Return by field the files of prompts that the author declared public, or else those that they did not."""
    files = {field: source for field, source in provenance.sources.items() if field.startswith("inputs[")}
    return {field: it for field, it in files.items() if (declaration(field) in receipt.route.notes) == declared}
