"""An experiment's spec as a whole."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from eve_runner.experiment.spec.analyses import Lens, Patching, Sweep
from eve_runner.experiment.spec.hooks import Capture, Hook, Intervention
from eve_runner.experiment.spec.selectors import Text
from eve_runner.spec.tables import Count, Hardware, Header, Id, ModelTable, Sha256, Table


class CandidateTable(Table, frozen=True, kw_only=True):
    ref: Text
    name: Text


class ExperimentModel(ModelTable, frozen=True, kw_only=True):
    expected_sha256: Sha256 = ""
    tokenizer: Text | None = None
    tokenizer_expected_sha256: Sha256 = ""
    arch: str = "auto"
    candidate: CandidateTable | None = None


class Execution(Hardware, frozen=True, kw_only=True):
    deterministic: bool = True


class Generation(Table, frozen=True, kw_only=True):
    max_new_tokens: Count = 0
    temperature: Annotated[float, Meta(ge=0)] = 0.0


class Input(Table, frozen=True, kw_only=True):
    """An input is one prompt (`id` and `text`), or every row of a `file`."""

    id: Id | None = None
    text: str | None = None
    file: Text | None = None
    text_column: str | None = None
    id_column: str | None = None
    chat: bool = False
    system: str | None = None
    public: bool | UnsetType = UNSET
    """This says whether the rows of the `file` may be published."""

    def __post_init__(self) -> None:
        if self.public is not UNSET and self.file is None:
            raise ValueError("`public` goes with `file`; to withhold prompts written in the spec, set `output.private`")


class OutputTable(Table, frozen=True, kw_only=True):
    directory: Text | None = None
    tensor_format: Literal["safetensors"] = "safetensors"
    overwrite: bool = False
    private: bool = False


class ExperimentSpec(Table, frozen=True, kw_only=True):
    schema: Literal["eve.experiment.v1", "ember.experiment.v1"]
    experiment: Header
    model: ExperimentModel
    execution: Execution = Execution()
    generation: Generation = Generation()
    inputs: Annotated[list[Input], Meta(min_length=1)]
    captures: list[Capture] = []
    interventions: list[Intervention] = []
    patching: Patching | None = None
    sweep: Sweep | None = None
    lens: Lens | None = None
    output: OutputTable = OutputTable()

    @property
    def hooks(self) -> dict[str, Hook]:
        """Return the captures and interventions, by their place in the spec."""
        lists: dict[str, Sequence[Hook]] = {"captures": self.captures, "interventions": self.interventions}
        return {f"{name}[{index}]": hook for name, hooks in lists.items() for index, hook in enumerate(hooks)}
