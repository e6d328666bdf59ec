"""From a spec's inputs to prompts: reading their files, applying the chat template, and tokenizing."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from eve_runner.errors import SpecError, explained
from eve_runner.experiment.records.selection import TokenSelection, require_unicode, select
from eve_runner.experiment.records.stored import Prompt, Prompts
from eve_runner.experiment.records.tokens import Encoder, TextSpan
from eve_runner.experiment.spec.experiment import ExperimentModel, Input
from eve_runner.experiment.spec.selectors import Selector
from eve_runner.inputs.gguf import pretrained
from eve_runner.inputs.model import GGUF_NAME, PinnedModel, pin_model
from eve_runner.inputs.pins import Source, locate, pin_file
from eve_runner.inputs.rows import read_rows
from eve_runner.inputs.tokenizer import load_tokenizer, tokenizer_file
from eve_runner.spec.reading import ID_PATTERN, PATTERNS
from eve_runner.spec.tables import require_pin, require_unique

MAX_INPUTS = 100_000
MAX_BYTES_A_TOKEN = 256
SHARD_INPUTS, SHARD_TOKENS = 128, 32_768
MARK = "\ue000message\ue000"


class PinnedSubject:
    """This pins the model of an experiment and its tokenizer. The weights are not loaded."""

    def __init__(self, table: ExperimentModel, folder: Path) -> None:
        self.pinned: PinnedModel = pin_model(table, folder, allow_gguf=True)
        self.dimensions = self.pinned.pin.dimensions
        field = "model" if table.tokenizer is None else "model.tokenizer"
        self.tokenizer_path = tokenizer_file(
            field, locate(folder, table.tokenizer) if table.tokenizer else self.pinned.path
        )
        own = (
            None
            if table.tokenizer
            else self.pinned.pin.files.get(GGUF_NAME if self.pinned.gguf else self.tokenizer_path.name)
        )
        self.tokenizer_pin = own or pin_file(self.tokenizer_path)
        self._check_pins(table)
        self.encoder = Encoder(load_tokenizer(field, self.tokenizer_path))

    def _check_pins(self, table: ExperimentModel) -> None:
        pin, weights = self.pinned.pin, self.pinned.weights
        if table.expected_sha256 and len(weights) > 1:
            raise SpecError("model.expected_sha256", "the weights are in several files; pin each under `model.files`")
        require_pin(
            "model.expected_sha256", f"the SHA-256 of {weights[0]}", table.expected_sha256, pin.files[weights[0]].sha256
        )
        what = f"the SHA-256 of {self.tokenizer_path.name}"
        require_pin("model.tokenizer_expected_sha256", what, table.tokenizer_expected_sha256, self.tokenizer_pin.sha256)
        if table.arch not in ("auto", pin.architecture):
            raise SpecError("model.arch", f"the model is a {pin.architecture}, not a {table.arch}")

    def prompt(self, field: str, entry: Input, new_tokens: int = 0) -> Prompt:
        """Tokenize an inline input, and refuse one that does not fit the model."""
        text, positions = entry.text or "", self.dimensions.positions
        require_unicode(field, text + (entry.system or ""))
        if len(text) > MAX_BYTES_A_TOKEN * positions:
            raise SpecError(field, f"the input {entry.id} is far longer than the model's {positions} positions")
        text, message = self._chat(field, text, entry.system) if entry.chat else (text, None)
        tokens = self.encoder.tokenize(text, special=not entry.chat)
        if not tokens.ids:
            raise SpecError(field, f"the input {entry.id} has no tokens")
        if len(tokens.ids) + new_tokens > positions:
            count = f"{len(tokens.ids)} tokens" + (f" and {new_tokens} to generate" if new_tokens else "")
            raise SpecError(field, f"the input {entry.id} has {count}, past the model's {positions} positions")
        if max(tokens.ids) >= self.dimensions.vocabulary:
            raise SpecError(
                field, f"the tokenizer gives the id {max(tokens.ids)}, which is past the model's vocabulary"
            )
        return Prompt(str(entry.id), tokens, message, {})

    def token(self, field: str, token: int | str) -> int:
        return self.encoder.single(field, token, self.dimensions.vocabulary)

    def contrast(self, field: str, target: int | str, foil: int | str) -> tuple[int, int]:
        ids = self.token(f"{field}.target", target), self.token(f"{field}.foil", foil)
        if ids[0] == ids[1]:
            raise SpecError(f"{field}.foil", "is the same token as the target, so their difference is always zero")
        return ids

    def _chat(self, field: str, text: str, system: str | None) -> tuple[str, TextSpan]:
        def render(message: str) -> bytes:
            turns = [] if system is None else [{"role": "system", "content": system}]
            turns.append({"role": "user", "content": message})
            # Without its clock, a template that would print today's date gives the same prompt every day.
            template = self._templated.get_chat_template().replace("strftime_now", "no_clock")
            options = {"chat_template": template, "tokenize": False, "add_generation_prompt": True}
            return str(self._templated.apply_chat_template(turns, **options)).encode()

        with explained(f"{field}.chat", "the chat template"):
            if not self._templated.chat_template:
                raise SpecError(f"{field}.chat", "the model has no chat template; use an instruction-tuned one")
            (before, _, after), whole = render(MARK).partition(MARK.encode()), render(text)
        if not (whole.startswith(before) and whole.endswith(after)):
            return whole.decode(), (0, len(whole))
        return whole.decode(), (len(before), len(whole) - len(after))

    @cached_property
    def _templated(self) -> Any:
        from transformers import AutoTokenizer

        with pretrained(self.pinned.path) as arguments:
            return AutoTokenizer.from_pretrained(**arguments)


def expand_inputs(entries: Sequence[Input], folder: Path) -> tuple[list[tuple[str, Input]], dict[str, Source]]:
    """Return every input inline, beside its field in the spec, and the files that were read."""
    inputs, sources = [], {}
    for index, entry in enumerate(entries):
        if entry.file is None:
            inputs.append((f"inputs[{index}]", entry))
            continue
        field, path = f"inputs[{index}].file", locate(folder, entry.file)
        inputs += [(field, it) for it in _file_inputs(field, entry, path)]
        sources[field] = Source(path.name, None, {path.name: pin_file(path)})
    if len(inputs) > MAX_INPUTS:
        raise SpecError("inputs", f"{len(inputs):,} inputs are past the limit of {MAX_INPUTS:,}; split them among runs")
    require_unique((f"{field} (input {number})", str(entry.id)) for number, (field, entry) in enumerate(inputs, 1))
    return inputs, sources


def _file_inputs(field: str, entry: Input, path: Path) -> Iterator[Input]:
    text_column, id_column = entry.text_column or "text", entry.id_column or "id"
    required = [text_column, id_column] if entry.id_column else [text_column]
    stem = re.sub("[^A-Za-z0-9._-]+", "-", path.stem)[:100]
    number = 0
    for number, row in enumerate(read_rows(field, path, required, optional=[id_column]), 1):
        id, text = row.get(id_column, f"{stem}-{number}"), row[text_column]
        if number > MAX_INPUTS:
            raise SpecError(field, f"{path} has more than the limit of {MAX_INPUTS:,} inputs; split them among runs")
        if not isinstance(text, str):
            raise SpecError(field, f"row {number} has no text in its column {text_column!r}, but {text!r:.40}")
        if type(id) not in (str, int) or not re.search(ID_PATTERN, str(id)):
            raise SpecError(field, f"in row {number}, {id!r:.140} {PATTERNS[ID_PATTERN]}")
        yield replace(entry, id=str(id), text=text, file=None, text_column=None, id_column=None, public=UNSET)
    if not number:
        raise SpecError(field, f"{path} has no rows")


def select_in(field: str, selector: Selector, prompt: Prompt) -> TokenSelection:
    try:
        return select(field, selector, prompt.tokens, prompt.message)
    except SpecError as error:
        raise SpecError(error.field, f"in the input {prompt.id}, {error.problem}") from None


def shards(prompts: Sequence[Prompt]) -> list[Prompts]:
    """Split the prompts into shards, each small enough for one record and one step."""
    groups: list[list[Prompt]] = []
    tokens = 0
    for prompt in prompts:
        if not groups or len(groups[-1]) == SHARD_INPUTS or tokens >= SHARD_TOKENS:
            groups.append([])
            tokens = 0
        groups[-1].append(prompt)
        tokens += len(prompt.tokens.ids)
    return [Prompts(group) for group in groups]
