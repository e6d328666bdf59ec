"""What a spec's tables come to once its prompts are tokens. `resolve` records this, and `verify` derives it again."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from msgspec.structs import replace

from eve_plugins.sites.site import Descriptor
from eve_runner.errors import SpecError
from eve_runner.experiment.records.sites import placed
from eve_runner.experiment.records.stored import EFFECT, LENS, Pairs, Prompt
from eve_runner.experiment.resolve.pairs import Vocabulary, align
from eve_runner.experiment.resolve.prompts import select_in
from eve_runner.experiment.spec.analyses import Lens, Patching, Sweep
from eve_runner.experiment.spec.experiment import ExperimentSpec
from eve_runner.experiment.spec.hooks import Capture, Hook, Intervention
from eve_runner.experiment.spec.selectors import PromptFinal, indices

MAX_SWEEP_POINTS = 10_000
MAX_SWEEP_PASSES = 1_000_000


class Terms(NamedTuple):
    prompts: dict[str, Prompt]
    captures: list[Capture]
    interventions: list[Intervention]
    """The interventions still have their sources as written."""
    lens: Lens | None
    sweep: Sweep | None
    patching: Patching | None
    pairs: list[Pairs]


def named_sites(spec: ExperimentSpec) -> dict[str, str]:
    """Return the spec's sites, by the field that names each."""
    patched = enumerate(spec.patching.sites if spec.patching else ())
    hooked = {f"{field}.site": hook.site for field, hook in spec.hooks.items()}
    return hooked | {f"patching.sites[{at}]": site for at, site in patched}


def settle(
    spec: ExperimentSpec, tokenized: Sequence[Prompt], sites: Mapping[str, Descriptor], subject: Vocabulary
) -> Terms:
    prompts = {it.id: Prompt(it.id, it.tokens, it.message, {}) for it in tokenized}
    sizes = subject.dimensions
    captures = [placed(f"captures[{at}]", it, sites[it.site], sizes) for at, it in enumerate(spec.captures)]
    edits = [placed(f"interventions[{at}]", it, sites[it.site], sizes) for at, it in enumerate(spec.interventions)]
    for field, hook in spec.hooks.items():
        for prompt in addressed(hook, prompts):
            prompt.selections[hook.id] = select_in(f"{field}.tokens", hook.tokens, prompt)
    lens = spec.lens and _lens(spec.lens, subject, prompts)
    sweep = spec.sweep and _sweep(spec.sweep, edits, subject, prompts)
    patching, pairs = align(spec.patching, subject, prompts) if spec.patching else (None, [])
    return Terms(prompts, captures, edits, lens, sweep, patching, pairs)


def addressed(hook: Hook | Lens, prompts: Mapping[str, Prompt]) -> list[Prompt]:
    return list(prompts.values()) if hook.inputs == "all" else [prompts[id] for id in hook.inputs]


def _lens(table: Lens, subject: Vocabulary, prompts: Mapping[str, Prompt]) -> Lens:
    for prompt in addressed(table, prompts):
        prompt.selections[LENS] = select_in("lens.tokens", table.tokens, prompt)
    targets = [subject.token(f"lens.targets[{at}]", token) for at, token in enumerate(table.targets)]
    return replace(table, layers=indices("lens.layers", table.layers, subject.dimensions.layers), targets=targets)


def _sweep(table: Sweep, edits: Sequence[Intervention], subject: Vocabulary, prompts: dict[str, Prompt]) -> Sweep:
    layers = table.layers and indices("sweep.layers", table.layers, subject.dimensions.layers)
    heads = table.heads and indices("sweep.heads", table.heads, subject.dimensions.heads, "head")
    count = prod(len(axis) for axis in (layers, heads, table.positions, table.alphas) if isinstance(axis, list))
    if count > MAX_SWEEP_POINTS or count * len(prompts) > MAX_SWEEP_PASSES:
        limits = f"{MAX_SWEEP_POINTS:,} points, or {MAX_SWEEP_PASSES:,} points times inputs"
        raise SpecError("sweep", f"{count:,} points on {len(prompts):,} input(s) are past the limit of {limits}")
    furthest = max(table.positions or [0])
    for prompt in (prompt for hook in edits if table.moves(hook) for prompt in addressed(hook, prompts)):
        if furthest >= len(prompt.tokens.ids):
            problem = f"{furthest} is out of range: the input {prompt.id} has {len(prompt.tokens.ids)} tokens"
            raise SpecError("sweep.positions", problem)
    for at, target in enumerate(table.effect.targets if table.effect else ()):
        field, prompt = f"sweep.effect.targets[{at}]", prompts[target.input]
        capture = table.effect and table.effect.capture
        selection = prompt.selections.get(capture) if capture else select_in(field, PromptFinal(), prompt)
        if selection is None or len(selection.positions) != 1:
            raise SpecError("sweep.effect.capture", f"must select exactly one token of the input {prompt.id}")
        prompt.selections[EFFECT] = selection
        prompts[prompt.id] = replace(prompt, contrast=subject.contrast(field, target.target, target.foil))
    return replace(table, layers=layers, heads=heads)
