"""Defines the contract for leak scanners, which look over whatever is about to be made public."""

from collections.abc import Callable, Iterable

import msgspec

from eve_store.errors import LeakFound, some_of
from eve_store.extensions import LEAK_SCANNERS, installed
from eve_store.objects.records import Link
from eve_store.read.reader import Reader
from eve_store.refs.refs import Ref

_SHOWN = 10


class Publication(msgspec.Struct, frozen=True):
    """Describes what is about to be made public.

    `links` are all the public objects of `refs`, each once. `store` may also hold the private ones.
    """

    store: Reader
    refs: tuple[Ref, ...]
    links: tuple[Link, ...]


class Leak(msgspec.Struct, frozen=True):
    """Reports one finding of a leak scanner.

    `detail` is shown to the user, so it should name the kind of secret and not repeat it.

    One that is `withheld` stops nothing. It tells the user of something that stays behind, and why.
    """

    link: Link
    detail: str
    withheld: bool = False


LeakScanner = Callable[[Publication], Iterable[Leak]]


def refuse_leaks(publication: Publication, path_of: Callable[[Link], str]) -> list[str]:
    """Run the installed scanners, raise LeakFound on any finding, and return their notes.

    A scanner that breaks has cleared nothing, so that is a refusal too.
    """
    findings, notes = [], []
    for name, entry in installed(LEAK_SCANNERS).items():
        try:
            scanner: LeakScanner = entry.load()
            for leak in scanner(publication):
                if leak.withheld:
                    notes.append(f"{path_of(leak.link)}: {leak.detail}")
                else:
                    findings.append(f"{path_of(leak.link)}: {leak.detail} ({name})")
        except Exception as error:
            findings.append(f"the scanner {name} failed: {type(error).__name__}: {error}")
    if findings:
        heading = "nothing was published, because it may leak; if all of this can be public, pass --no-scan"
        raise LeakFound(f"{heading}\n  " + some_of(findings, _SHOWN, "\n  "))
    return notes
