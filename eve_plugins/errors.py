"""The errors that plugins and their lookup raise."""

from collections.abc import Iterable
from difflib import get_close_matches


class PluginError(Exception):
    """A plugin is missing, is broken, or refuses its input."""


class NotInstalled(PluginError):
    """No installed plugin provides what was asked for."""


class FrameError(PluginError):
    """Some bytes are not a valid frame."""


def suggest(word: str, known: Iterable[str]) -> str:
    """End a message about an unknown word with the nearest known one, or else with all of them."""
    choices = sorted(known)
    nearest = get_close_matches(word, choices, n=1) or get_close_matches(word.lower(), choices, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from: {', '.join(choices) or '(none)'}"
