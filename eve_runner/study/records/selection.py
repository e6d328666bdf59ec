"""From envelopes and their losses to the catalog: aliases, admission and roles."""

from collections.abc import Iterable, Mapping
from statistics import fmean

from eve_runner.study.records.protocol import StudyProtocol
from eve_runner.study.records.stored import Candidate, Catalog, Choice, Envelope, Losses
from eve_store import Link, Reader


def originals(store: Reader, envelopes: Mapping[str, Link]) -> dict[str, str]:
    """Names for each candidate the first that installs the same weights and biases: itself, unless it is an alias."""
    first: dict[str, str] = {}
    return {name: first.setdefault(store.load(link, Envelope).state, name) for name, link in envelopes.items()}


def build_catalog(
    store: Reader, protocol: StudyProtocol, envelopes: Mapping[str, Link], losses: Mapping[str, Link]
) -> Catalog:
    """`losses` needs an entry for each candidate that is no alias."""
    original = originals(store, {entry.name: envelopes[entry.name] for entry in protocol.entries()})
    split = protocol.calibration.train_contexts
    candidates: dict[str, Candidate] = {}
    for entry in protocol.entries():
        name = entry.name
        kl = store.load(losses[original[name]], Losses).kl
        train_kl = fmean(kl[:split])
        candidates[name] = Candidate(
            name=name,
            **entry._asdict(),
            envelope=envelopes[name],
            bytes=store.load(envelopes[name], Envelope).size,
            alias_of=None if original[name] == name else original[name],
            losses=losses[original[name]],
            train_kl=train_kl,
            development_kl=fmean(kl[split:]),
            admitted=not entry.epoch or train_kl <= candidates[entry._replace(epoch=0).name].train_kl,
        )

    choices = []
    for role in protocol.roles:
        cap = candidates[role.cap].bytes if isinstance(role.cap, str) else role.cap
        eligible = [it for it in candidates.values() if it.admitted and it.bytes <= cap]
        of_base = {base.id: best(it for it in eligible if it.base == base.id) for base in protocol.bases}
        choices.append(Choice(role=role.id, cap=cap, winner=best(eligible), best_of_base=of_base))
    return Catalog(list(candidates.values()), choices)


def best(candidates: Iterable[Candidate]) -> str | None:
    """Picks the lowest development KL; ties go to fewer bytes, then to the name."""
    ranked = sorted((it.development_kl, it.bytes, it.name) for it in candidates)
    return ranked[0][-1] if ranked else None


def selected(catalog: Catalog) -> list[str]:
    """Names the winners of the roles; where there are none, the best admitted candidate."""
    winners = [name for name in catalog.roles.values() if name is not None]
    return list(dict.fromkeys(winners or [str(best(it for it in catalog.candidates if it.admitted))]))
