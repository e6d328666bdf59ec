"""Turns a `Pipeline` into the `RunKind` that a plugin registers."""

from eve_runner.runs.kind import RunKind
from eve_runner.runs.outcomes import Validation
from eve_runner.runs.pipeline import results, running
from eve_runner.runs.pipeline.records import Pipeline
from eve_runner.spec.reading import SpecDocument, convert


def pipeline_kind(pipeline: Pipeline) -> RunKind:
    """Gives a kind on which every command works. `msgspec.structs.replace` swaps any of its callables."""

    def validate(document: SpecDocument) -> Validation:
        spec, defaults = convert(document.table, pipeline.spec)
        counts = {"files": len(running.files_of(pipeline, spec))}
        return Validation(schema=spec.schema, name=spec.run.name, counts=counts, defaults=defaults)

    return RunKind(
        name=pipeline.name,
        schemas=(pipeline.schema,),
        receipt=pipeline.receipt,
        validate=validate,
        resolve=lambda document, store, recorded: running.resolve(pipeline, document),
        plan=running.plan,
        run=running.run,
        inspect=lambda store, link: results.inspect(pipeline, store, link),
        compare=results.compare,
        report=lambda store, link, other: results.report(pipeline, store, link, other),
        export=lambda store, link, directory, given: results.export(store, link, directory),
        check=lambda context, link: results.check(pipeline, context.store, link),
        audit=lambda auditor, link: running.audit(pipeline, auditor, link),
        grade=lambda resolved, repetition: running.grade(repetition),
    )
