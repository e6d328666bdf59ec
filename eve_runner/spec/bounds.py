"""Limits the shape of what was parsed or passed in, past which a parser or a message would itself break."""

import re
import tomllib
from collections.abc import Mapping
from typing import Any

from eve_runner.errors import SpecError

MAX_NESTING = 32
MAX_VALUES = 8 * 2**20  # what the largest spec file can hold; in Python, a few shared lists can stand for more
TOO_DEEP = f"nests deeper than the limit of {MAX_NESTING}"

# A string that is never closed runs as far as it can, so that no text is searched twice.
_STRING_OR_COMMENT = "|".join(
    [
        r'"""(?:[^"\\]++|\\.|"(?!""))*+"{0,5}',
        r"'{3}(?:[^']++|'(?!''))*+'{0,5}",
        r'"(?:[^"\\\n]++|\\.)*+"?',
        r"'[^'\n]*+'?",
        r"#[^\n]*+",
    ]
)
_LONG_KEY = rf"\.(?:[\w \t-]*+\.){{{MAX_NESTING}}}"


def parse_toml(text: str, where: str) -> dict[str, Any]:
    """Parse TOML, or raise TOMLDecodeError. Long dotted keys are refused: `tomllib` takes memory by their square."""
    if re.search(_LONG_KEY, re.sub(_STRING_OR_COMMENT, "", text, flags=re.DOTALL)):
        raise SpecError("<toml>", f"{where} has a dotted key that {TOO_DEEP}")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise SpecError("<toml>", f"{where} {TOO_DEEP}") from None
    except tomllib.TOMLDecodeError:
        raise
    except ValueError:  # Python's own limit on the digits of an integer
        raise SpecError("<toml>", f"{where} has an integer of thousands of digits; it must fit in 64 bits") from None


def require_bounded(table: Mapping[str, Any], integer_bits: int = 64) -> None:
    """Refuse deep nesting, cycles, too many values, and integers that are too long. The error names the field."""
    integers, count = range(-(2 ** (integer_bits - 1)), 2**integer_bits), 0

    def visit(value: object, path: str, depth: int) -> None:
        nonlocal count
        if isinstance(value, int) and int(value) not in integers:
            raise SpecError(path, f"must fit in {integer_bits} bits")
        if not isinstance(value, Mapping | list | tuple | set | frozenset):
            return
        if depth > MAX_NESTING:
            raise SpecError(path, TOO_DEEP)
        if (count := count + len(value)) > MAX_VALUES:
            raise SpecError(path, f"takes the spec past the limit of {MAX_VALUES:,} values")
        if not isinstance(value, Mapping):
            for index, item in enumerate(value):
                if not isinstance(item, str | float):
                    visit(item, f"{path}[{index}]", depth + 1)
            return
        for key, item in value.items():
            if not isinstance(key, str):
                raise SpecError(path or "<toml>", f"has a key that is not text, but of the type {type(key).__name__}")
            visit(item, f"{path}.{key:.200}" if path else key[:200], depth + 1)

    visit(table, "", 0)
