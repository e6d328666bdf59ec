"""Reading an experiment's spec, and refusing all that can be refused without its model."""

from collections.abc import Collection, Iterator

from eve_plugins import PluginError, installed
from eve_plugins.errors import suggest
from eve_plugins.sites.site import Descriptor
from eve_runner.errors import SpecError
from eve_runner.experiment.spec import hooks
from eve_runner.experiment.spec.analyses import Patching, Sweep
from eve_runner.experiment.spec.collapses import refuse_collapse
from eve_runner.experiment.spec.experiment import ExperimentSpec, Input
from eve_runner.experiment.spec.plugins import check_strengths, resolve_plugins, strength
from eve_runner.experiment.spec.selectors import AllTokens, ByteSpan, GeneratedStep, Selector, check_range
from eve_runner.spec.plugin_tables import provider_of
from eve_runner.spec.reading import Default, SpecDocument, convert
from eve_runner.spec.tables import require_unique

BUILT_IN_POSITIONS = ("end", "every")


def read_spec(document: SpecDocument, recorded: bool = False) -> tuple[ExperimentSpec, list[Default]]:
    """Read and check a spec. The `recorded` spec of a stored run is spared what would only mislead a new author."""
    spec, defaults = convert(document.table, ExperimentSpec)
    spec, plugin_defaults = resolve_plugins(spec, recorded)
    spec.model.check()
    if spec.experiment.seed >= 2**64:
        raise SpecError("experiment.seed", "must fit in 64 bits")
    if spec.generation.temperature and spec.execution.deterministic and not spec.experiment.seed:
        remedy = "give a seed above 0, or set execution.deterministic = false"
        raise SpecError("experiment.seed", f"sampling at a temperature needs a seed; {remedy}")
    for index, entry in enumerate(spec.inputs):
        _check_input(f"inputs[{index}]", entry)
    inline = {f"inputs[{index}].id": entry.id for index, entry in enumerate(spec.inputs) if entry.id}
    require_unique(inline.items())
    require_unique((f"{field}.id", hook.id) for field, hook in spec.hooks.items())
    for field, hook in spec.hooks.items():
        _check_hook(field, hook, spec)
    if spec.patching:
        _check_patching(spec.patching, spec)
    if spec.sweep:
        _check_sweep(spec.sweep, spec)
        if not recorded:
            refuse_collapse(spec.sweep, spec.interventions)
    if spec.lens:
        check_range("lens.layers", spec.lens.layers)
        _check_selector("lens.tokens", spec.lens.tokens, spec.generation.max_new_tokens)
    if len(inline) == len(spec.inputs):
        check_input_ids(spec, set(inline.values()))
    return spec, defaults + plugin_defaults


def check_input_ids(spec: ExperimentSpec, ids: Collection[str]) -> None:
    for field, id in _input_references(spec):
        if id not in ids:
            raise SpecError(field, f"no input has the id {id!r}; {suggest(id, list(ids)[:50])}")


def describe_site(field: str, name: str) -> Descriptor:
    try:
        return installed().site(name).value.descriptor
    except PluginError as error:
        raise SpecError(field, str(error)) from None


def _input_references(spec: ExperimentSpec) -> Iterator[tuple[str, str]]:
    lists = {field: hook.inputs for field, hook in spec.hooks.items()} | {
        "lens": spec.lens.inputs if spec.lens else "all"
    }
    for field, ids in lists.items():
        if ids != "all":
            yield from ((f"{field}.inputs[{index}]", id) for index, id in enumerate(ids))
    for field, pair in spec.patching.fields.items() if spec.patching else ():
        yield f"{field}.clean", pair.clean
        yield f"{field}.corrupted", pair.corrupted or pair.clean
    for index, target in enumerate(spec.sweep.effect.targets if spec.sweep and spec.sweep.effect else ()):
        yield f"sweep.effect.targets[{index}].input", target.input


def _check_input(field: str, entry: Input) -> None:
    inline, from_file = ("id", "text"), ("text_column", "id_column")
    for key in inline if entry.file is None else ():
        if getattr(entry, key) is None:
            raise SpecError(f"{field}.{key}", "is required, unless the inputs come from a `file`")
    for key in from_file if entry.file is None else inline:
        if getattr(entry, key) is not None:
            raise SpecError(f"{field}.{key}", "goes with `file`" if entry.file is None else "cannot go with `file`")
    if entry.system is not None and not entry.chat:
        raise SpecError(f"{field}.system", "needs `chat = true`")


def _check_selector(field: str, selector: Selector, new_tokens: int, open_ended: bool = False) -> None:
    match selector:
        case GeneratedStep(step) if step > new_tokens:
            raise SpecError(
                f"{field}.step", f"step {step} is never reached: only {new_tokens} tokens are generated here"
            )
        case ByteSpan(start, end) if start >= end:
            raise SpecError(f"{field}.end", f"is exclusive, and must be above `start` ({start})")
        case AllTokens(generated=True) if not open_ended:
            raise SpecError(f"{field}.generated", "only an intervention can follow every generated token")


def _check_hook(field: str, hook: hooks.Hook, spec: ExperimentSpec) -> None:
    site = describe_site(f"{field}.site", hook.site)
    check_range(f"{field}.layers", hook.layers)
    check_range(f"{field}.heads", hook.heads)
    if not site.per_layer and hook.layers != "all":
        raise SpecError(f"{field}.layers", f"the site {site.name} has no layers; leave `layers` out")
    if hook.heads is not None and not site.per_head:
        raise SpecError(f"{field}.heads", f"the site {site.name} has no heads; use attention-heads")
    if isinstance(hook, hooks.Capture) and hook.private and hook.storage == "summary-only":
        raise SpecError(f"{field}.private", "hides tensors, and a summary has none; `output.private` hides everything")
    is_edit = isinstance(hook, hooks.Intervention)
    _check_selector(f"{field}.tokens", hook.tokens, spec.generation.max_new_tokens, open_ended=is_edit)
    if isinstance(hook, hooks.Intervention):
        _check_source(f"{field}.source", hook, spec)


def _check_source(field: str, hook: hooks.Intervention, spec: ExperimentSpec) -> None:
    source, operation = hook.source, provider_of("operation", hook.operation).value
    if operation.takes_source == (source is None):
        raise SpecError(field, f"the operation {operation.name} {'takes no' if source else 'needs a'} source")
    if isinstance(source, hooks.Contrastive):
        _check_selector(f"{field}.tokens", source.tokens, 0)
    if isinstance(source, hooks.CurrentRun):
        captures = {capture.id: capture for capture in spec.captures}
        if (capture := captures.get(source.capture_id)) is None:
            problem = f"no capture has the id {source.capture_id!r}; {suggest(source.capture_id, captures)}"
            raise SpecError(f"{field}.capture_id", problem)
        if capture.storage == "summary-only":
            raise SpecError(f"{field}.capture_id", f"{capture.id} keeps only a summary, so it has no rows to give")
        if capture.site != hook.site:
            raise SpecError(f"{field}.capture_id", f"{capture.id} is taken at {capture.site}, not at {hook.site}")


def _check_patching(table: Patching, spec: ExperimentSpec) -> None:
    if spec.interventions:
        raise SpecError("patching", "cannot share a spec with interventions, which it would not apply")
    for key in ("clean", "corrupted", "target", "foil"):
        if table.pairs and getattr(table, key) is not None:
            raise SpecError(f"patching.{key}", "cannot go with `pairs`; put it in each pair")
        if not table.pairs and key != "corrupted" and getattr(table, key) is None:
            raise SpecError(f"patching.{key}", "is required, unless `pairs` is given")
    if table.method == "teacher" and spec.model.candidate is None:
        raise SpecError("patching.method", "patching from the teacher needs `model.candidate`")
    require_unique((f"patching.sites[{index}]", name) for index, name in enumerate(table.sites))
    for index, name in enumerate(table.sites):
        if not describe_site(f"patching.sites[{index}]", name).per_layer:
            raise SpecError(f"patching.sites[{index}]", f"the site {name} has no layers to sweep")
    check_range("patching.layers", table.layers)
    check_range("patching.heads", table.heads)
    if table.heads != "all" and not any(describe_site("patching.sites", name).per_head for name in table.sites):
        raise SpecError("patching.heads", "none of the sites has heads; add attention-heads")
    listed = [] if table.positions == "all" else table.positions
    require_unique((f"patching.positions[{index}]", str(name)) for index, name in enumerate(listed))
    for field, pair in table.fields.items():
        if (pair.corrupted is None) != (table.method == "teacher"):
            problem = "is required" if pair.corrupted is None else "has no use here: both models read the clean prompt"
            raise SpecError(f"{field}.corrupted", problem)
        for name, span in pair.spans.items():
            if name in BUILT_IN_POSITIONS or name not in listed:
                problem = "is built in; choose another name" if name in listed else "is not in patching.positions"
                raise SpecError(f"{field}.spans.{name}", problem)
            if not isinstance(span, str):
                _check_selector(f"{field}.spans.{name}", span, 0)
        for position in listed:
            if isinstance(position, str) and position not in (*BUILT_IN_POSITIONS, *pair.spans):
                raise SpecError(f"{field}.spans", f"has no span named {position!r}, which patching.positions lists")


def _check_sweep(table: Sweep, spec: ExperimentSpec) -> None:
    ids = [hook.id for hook in spec.interventions]
    if not ids:
        raise SpecError("sweep", "needs an intervention to move")
    if table.layers is table.positions is table.alphas is table.heads is None:
        raise SpecError("sweep", "needs at least one of `layers`, `positions`, `alphas` and `heads`")
    check_range("sweep.layers", table.layers)
    check_range("sweep.heads", table.heads)
    for index, id in enumerate([] if table.interventions == "all" else table.interventions):
        if id not in ids:
            raise SpecError(f"sweep.interventions[{index}]", f"no intervention has the id {id!r}; {suggest(id, ids)}")
    moved = [hook for hook in spec.interventions if table.moves(hook)]
    for hook in moved:
        check_strengths(hook, table.alphas or ())
        site = describe_site("sweep", hook.site)
        for key, possible in (("layers", site.per_layer), ("heads", site.per_head)):
            if getattr(table, key) is not None and not possible:
                raise SpecError(f"sweep.{key}", f"the intervention {hook.id} is at {site.name}, which has no {key}")
    if table.alphas and all(strength(it.operation) is None for it in moved):
        able = sorted({it.name for it in installed().provided if it.kind == "operation" and it.value.strength})
        raise SpecError("sweep.alphas", f"no swept intervention has a strength; use one of: {', '.join(able)}")
    if effect := table.effect:
        require_unique((f"sweep.effect.targets[{index}].input", it.input) for index, it in enumerate(effect.targets))
        logits = [capture.id for capture in spec.captures if capture.site == "logits"]
        if effect.capture is not None and effect.capture not in logits:
            raise SpecError(
                "sweep.effect.capture", f"is not a capture of the logits; {suggest(effect.capture, logits)}"
            )
