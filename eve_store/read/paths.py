"""Names and follows paths in the graph, such as `runs/x/result/scores/3`: fields, positions and file names."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from eve_store.errors import InvalidInput, StoreError
from eve_store.objects.directories import leaves, spell_file_name
from eve_store.objects.kinds import Directory, kind_of
from eve_store.objects.records import Link, as_link, parse
from eve_store.read.reader import Reader
from eve_store.read.walk import Visit
from eve_store.refs.refs import Ref


def join(*steps: object) -> str:
    return "/".join(str(step) for step in steps if step != "")


class Paths:
    """Names visits on demand. A walk keeps only parents, since few objects ever need a path."""

    def __init__(self, source: Reader, refs: Iterable[Ref]) -> None:
        self._source = source
        self._roots = {ref.target.id: ref.name for ref in reversed(list(refs))}
        self._steps = lru_cache(maxsize=256)(self._read_steps)

    def of(self, visit: Visit) -> str:
        steps = []
        while visit.parent:
            steps.append(self._steps(visit.parent.link).get(visit.link.id, "?"))
            visit = visit.parent
        return join(self._roots.get(visit.link.id, visit.link.id), *reversed(steps))

    def _read_steps(self, link: Link) -> dict[str, str]:
        try:
            record = parse(self._source.read(link))
        except StoreError:
            return {}
        steps = {child.id: path for path, child in reversed(list(labelled_links(record)))}
        if record["kind"] == kind_of(Directory):
            return {id: "" if path.startswith("shards/") else path.partition("/")[2] for id, path in steps.items()}
        return steps


def labelled_links(value: Any, path: str = "") -> Iterator[tuple[str, Link]]:
    if link := as_link(value):
        yield path, link
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from labelled_links(item, join(path, step))


def follow(source: Reader, link: Link, path: str) -> Link:
    """Return the object at a path below another."""
    while path := path.strip("/"):
        kind = source.kind(link)
        children: dict[str, Link] = {}
        if kind == kind_of(Directory):
            first = path.partition("/")[0]
            for leaf in leaves(source.load_directory, link):
                entries = leaf.files | leaf.folders
                if child := entries.get(spell_file_name(first)) or entries.get(first):
                    children[first] = child
        elif kind != "blob":
            children = dict(labelled_links(parse(source.read(link))))
        step = next((step for step in children if f"{path}/".startswith(f"{step}/")), None)
        if step is None:
            raise InvalidInput(f"{link.id[:12]} ({kind}) has no link at {path!r}")
        link, path = children[step].as_private() if link.private else children[step], path[len(step) :]
    return link
