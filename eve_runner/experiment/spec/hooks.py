"""Captures and interventions, with their sources."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from eve_runner.experiment.spec.selectors import AllTokens, Indices, Kind, PromptFinal, Selector, Text
from eve_runner.spec.plugin_tables import PluginTable
from eve_runner.spec.tables import Count, Id, Sha256, Table

InputIds: TypeAlias = Literal["all"] | Annotated[list[Id], Meta(min_length=1)]
Texts: TypeAlias = Annotated[list[Text], Meta(min_length=1)]


class Hook(Table, frozen=True, kw_only=True):
    id: Id
    site: str
    tokens: Selector
    layers: Indices = "all"
    heads: Indices | None = None
    inputs: InputIds = "all"


class Capture(Hook, frozen=True, kw_only=True):
    storage: Literal["selected-rows", "full-tensor", "summary-only"] = "selected-rows"
    dtype: Literal["f32", "f16"] = "f32"
    private: bool = False


class Zero(Kind, tag="zero", frozen=True):
    pass


class InlineVector(Kind, tag="inline-vector", frozen=True):
    values: Annotated[list[float], Meta(min_length=1)]


class CurrentRun(Kind, tag="capture-from-current-run", frozen=True):
    capture_id: Id
    layer: Count | None = None
    """Left out, each layer of the intervention takes the same layer of the capture."""


class Bundle(Kind, tag="capture-from-bundle", frozen=True):
    bundle_path: Text
    """This names a ref, or a pack file that holds one experiment."""
    capture_id: Id
    input_id: Id
    layer: Count | None = None
    semantic_hash: Sha256 = ""


class VectorFile(Kind, tag="vector-file", frozen=True):
    path: Text
    sha256: Sha256 = ""
    tensor: str | None = None


class Contrastive(Kind, tag="contrastive", frozen=True):
    positive: Texts
    negative: Texts
    tokens: Selector = PromptFinal()
    chat: bool = False


RowSource: TypeAlias = InlineVector | Zero | CurrentRun | Bundle | VectorFile | Contrastive


class Compatibility(Table, frozen=True, kw_only=True):
    allow_model_mismatch: bool = False
    allow_tokenizer_mismatch: bool = False


class Intervention(Hook, frozen=True, kw_only=True):
    operation: PluginTable
    source: RowSource | None = None
    shape_policy: Literal["strict", "allow-dtype-cast"] = "strict"
    compatibility: Compatibility = Compatibility()


def is_open_ended(hook: Hook) -> bool:
    """Tell whether the hook fires on as many tokens as are generated."""
    return isinstance(hook.tokens, AllTokens) and hook.tokens.generated
