"""Rewrites the JSON Schemas in store/ and runner/ from the types that they describe: make schemas"""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import msgspec

import eve_runner
import eve_store
from eve_plugins import installed
from eve_runner.experiment.spec.experiment import ExperimentSpec
from eve_runner.study.spec.tables import FAMILY_TABLES, StudySpec
from eve_store import Record, Report
from eve_store.objects.kinds import kind_of

DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def records(package) -> Iterator[type[Record]]:
    root = Path(package.__file__).parent
    for path in sorted(root.rglob("*.py")):
        if 'tag="eve.' in path.read_text():
            module = import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))
            for value in vars(module).values():
                if isinstance(value, type) and issubclass(value, Record) and value.__module__ == module.__name__:
                    yield value


def study_spec() -> dict:
    """A family's options are written beside its table's own keys, and each family has its own."""
    schema = msgspec.json.schema(StudySpec)
    for _, kind in FAMILY_TABLES.values():
        table = schema["$defs"][kind.__name__]
        del table["properties"]["options"], table["additionalProperties"]
    return schema


def experiment_spec() -> dict:
    """Describe the options of the built-in operations and metrics. A plugin's table may hold any keys."""
    schema = msgspec.json.schema(ExperimentSpec)
    for kind, tables in {"operation": ["Intervention"], "metric": ["Patching", "Effect"]}.items():
        keys = {"kind": {"type": "string"}, "version": {"type": "integer", "minimum": 1}}
        cases = []
        for it in (it for it in installed().provided if it.kind == kind and it.package == "eve_plugins"):
            options = msgspec.json.schema(it.value.options)["$defs"][it.value.options.__name__]
            options = {key: options[key] for key in ("required", "additionalProperties")} | {
                "properties": keys | options["properties"]
            }
            cases.append({"if": {"properties": {"kind": {"const": it.name}}}, "then": options})
        schema["$defs"][kind.title()] = {"type": "object", "properties": keys, "required": ["kind"], "allOf": cases}
        for table in tables:
            schema["$defs"][table]["properties"][kind] = {"$ref": f"#/$defs/{kind.title()}"}
    return schema


def schemas() -> dict[str, bytes]:
    """Return each schema's bytes, by its path from this folder."""
    found = {
        "store/verify-report": msgspec.json.schema(Report),
        "runner/study-spec": study_spec(),
        "runner/experiment-spec": experiment_spec(),
    }
    for folder, package in (("store", eve_store), ("runner", eve_runner)):
        kinds = (kind for kind in records(package) if kind_of(kind).startswith("eve."))
        found |= {f"{folder}/{kind_of(kind)}": msgspec.json.schema(kind) for kind in kinds}
    return {
        f"{name}.schema.json": msgspec.json.format(msgspec.json.encode(DIALECT | schema)) + b"\n"
        for name, schema in found.items()
    }


if __name__ == "__main__":
    folder = Path(__file__).parent
    for stale in folder.glob("*/*.schema.json"):
        stale.unlink()
    for name, text in schemas().items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text)
