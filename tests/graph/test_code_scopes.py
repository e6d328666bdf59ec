"""Which of Eve's source is in a key, and the rule that this source imports no other."""

import ast
import re
from importlib.metadata import entry_points

import grimp
import pytest

from eve_runner.graph import code
from eve_runner.study.run.stages import COMMITTED

SCOPES = [*code.step_scopes(), COMMITTED]
NEVER = re.compile(
    r"/(report|results|verify|audit|export|release|api|cli|dask)/"
    r"|/(kind|registry|document|session|progress|verdicts|verification|\w*checks)\.py"
)


@pytest.fixture(scope="module")
def imports():
    return grimp.build_graph("eve_runner", "eve_plugins", exclude_type_checking_imports=True, cache_dir=None)


def modules(package, scope):
    paths = [path for path in code.computing_files(package, scope) if path.endswith(".py")]
    return {path.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for path in paths}


def chain(imports, scope, path):
    """Shows how the operations come to import this file."""
    target = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    roots = [it for it in modules("eve_runner", scope) if re.search(r"\.(operations|steps|engine|stages)\b", it)]
    return " -> ".join(
        min(filter(None, (imports.find_shortest_chain(it, target) for it in roots)), key=len, default=())
    )


@pytest.mark.parametrize("scope", SCOPES, ids=" ".join)
def test_the_code_that_computes_imports_nothing_outside_its_key(imports, scope):
    keyed = modules("eve_runner", scope) | modules("eve_plugins", scope)
    assert {"eve_runner.engine.model", "eve_runner.graph.task", "eve_plugins.quantizers.binary"} <= keyed
    assert {(it, other) for it in keyed for other in imports.find_modules_directly_imported_by(it) - keyed} == set()
    # The package's own names are found when they are first used, where no import shows what they bring.
    assert imports.find_modules_that_directly_import("eve_runner") & keyed == set()


@pytest.mark.parametrize("scope", SCOPES, ids=" ".join)
def test_no_report_check_or_command_is_in_a_key(imports, scope):
    files = code.computing_files("eve_runner", scope)
    assert {path: chain(imports, scope, path) for path in files if NEVER.search(path)} == {}


def test_neither_kind_is_keyed_on_what_the_other_computes():
    study = code.computing_files("eve_runner", COMMITTED)
    assert [path for path in study if "/experiment/" in path] == []
    assert code.computing_files("eve_runner", code.scope_of("eve_runner.study.operations.a:b")).keys() < study.keys()
    # An experiment reads a study's records, since it can run on a candidate.
    experiment = code.computing_files("eve_runner", code.scope_of("eve_runner.experiment.operations.a:b"))
    assert [path for path in experiment if re.search("/study/(operations|steps|run)/", path)] == []


def test_no_string_names_computing_code_outside_its_key():
    source = code.computing_files("eve_runner", (*code.ANY_OPERATION, *COMMITTED))
    trees = {path: ast.parse(data) for path, data in source.items() if path.endswith(".py")}
    strings = {it.value for tree in trees.values() for it in ast.walk(tree) if isinstance(it, ast.Constant)}
    named = {it for it in strings if isinstance(it, str) and re.fullmatch(r"eve_runner\.[\w.:]+", it)}
    assert named == {"eve_runner.study.operations", "eve_runner.experiment.operations"}
    # Whatever the runner itself registers is in no key, so it must be something that no step calls.
    hooks = {
        name for it in entry_points(group="eve") if it.module.startswith("eve_runner.") for name in vars(it.load())
    }
    assert {it for it in hooks if it.startswith("eve_")} <= {"eve_run_kinds", "eve_export_formats"}


def test_a_strangers_package_counts_whole():
    assert code.code_ids(COMMITTED, ["grimp"])["grimp"] == code.source_id(code.source_files("grimp"))
    assert code.scope_of("grimp.operations.a:b") == code.ANY_OPERATION
