"""Outside the two built-in kinds, nothing imports them or names them."""

import ast
import re

import manual

RUNNER = manual.ROOT / "eve_runner"
KINDS_OWN_CALLS = {"api/trying.py", "api/tokenization.py"}  # `try_study` and `tokenize_text`
NAMES_A_KIND = re.compile(r"(?:eve_runner|eve|ember)\.(?:study|experiment)\b|^(?:study|experiment)$")


def mentions(source):
    """Yields the imports, lazy ones too, and the strings that name a kind, its schema or its records."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.ImportFrom(module, names):
                texts = [f"{module}.{it.name}" for it in names]
            case ast.Import(names):
                texts = [it.name for it in names]
            case ast.Constant(str(text)):
                texts = [text]
            case _:
                texts = []
        yield from filter(NAMES_A_KIND.search, texts)


def test_only_a_kinds_own_calls_name_it():
    files = {path.relative_to(RUNNER).as_posix(): path for path in RUNNER.rglob("*.py")}
    outside = {name: path for name, path in files.items() if not name.startswith(("study/", "experiment/"))}
    found = {name: named for name, path in outside.items() if (named := list(mentions(path.read_text())))}
    assert found.keys() == KINDS_OWN_CALLS, found
