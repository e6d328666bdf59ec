"""Finds the ref or object that a user's text means."""

import re
from typing import NamedTuple

from eve_store import limits
from eve_store.errors import AmbiguousRef, InvalidInput, MissingObject, StoreError, UnknownRef, some_of
from eve_store.objects.records import Link, parse
from eve_store.read.objects import ObjectReader
from eve_store.refs.names import is_reserved, spell_name
from eve_store.refs.refs import Ref


class Found(NamedTuple):
    link: Link
    refs: list[Ref]  # those that the text selects; none for an inner object, several for an id with two names


def look_up(source: ObjectReader, text: str) -> Found:
    name = spell_name(text)
    if ref := source.refs.entry(name):
        return Found(ref.target, [ref])
    if source.refs.is_dropped(name):
        raise UnknownRef(f"the ref {name} was dropped")
    names = _names_containing(source, name)
    objects = _objects_starting_with(source, text)
    refs = [ref for match in names if (ref := source.refs.entry(match))]
    objects = [link for link in objects if all(ref.target.id != link.id for ref in refs)]
    choices = [ref.name for ref in refs] + [link.id for link in objects]
    if not choices:
        raise UnknownRef(f"no ref or object is named {text!r}; `eve-store refs` lists the refs")
    refuse_ambiguity(text, choices)
    return Found(refs[0].target, refs) if refs else Found(objects[0], [])


def refs_for(source: ObjectReader, target: str | Link) -> Found:
    """Look up a target, and for an object given by id or link also find the refs that name it."""
    found = look_up(source, target) if isinstance(target, str) else Found(target, [])
    if found.refs:
        return found
    refs = [ref for ref in source.refs.entries() if ref.target.id == found.link.id]
    return Found(refs[0].target if refs else found.link, refs)


def one_ref(source: ObjectReader, text: str) -> Ref:
    refs = refs_for(source, text).refs
    if not refs:
        raise InvalidInput(f"{text} is an object that no ref names; `eve-store tag` can name it")
    refuse_ambiguity(text, [ref.name for ref in refs])
    return refs[0]


def refuse_ambiguity(text: str, choices: list[str]) -> None:
    if len(choices) > 1:
        raise AmbiguousRef(f"{text!r} is ambiguous; it could be {some_of(choices, 20)}")


def _names_containing(source: ObjectReader, name: str) -> list[str]:
    """Return the ref names that contain these components.

    A run shares its name with its journals and its id with its signatures, so those match only in full.
    """
    matches = [other for other in source.refs.names() if name in other and f"/{name}/" in f"/{other}/"]
    return [other for other in matches if not is_reserved(other)]


def _objects_starting_with(source: ObjectReader, text: str) -> list[Link]:
    if not re.fullmatch("[0-9a-f]{4,64}", text):
        return []
    prefix = bytes.fromhex(text[: len(text) // 2 * 2])
    digests = source.packs.ids_starting_with(prefix)
    if not digests:
        source.packs.search(again=False)
        digests = source.packs.ids_starting_with(prefix)
    links = []
    for id in sorted(digest.hex() for digest in digests if digest.hex().startswith(text)):
        try:
            links.append(_guess_link(id, source.fetch(id)))
        except MissingObject:
            continue
    return links


def _guess_link(id: str, data: bytes) -> Link:
    """Make a link from an id and its bytes.

    An id alone does not give a type: bytes that are a well-formed record are taken for one.
    """
    try:
        parse(data)
    except StoreError:
        if len(data) <= limits.BLOB_BYTES:
            return Link(id, "blob", len(data))
    return Link(id, "record", len(data))
