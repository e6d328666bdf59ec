import pytest
from msgspec.structs import replace

from eve_runner.study.records.protocol import StudyProtocol
from eve_runner.study.records.selection import build_catalog
from eve_runner.study.records.stored import Envelope, Losses, StudyReceipt
from eve_runner.study.spec.tables import RoleTable


@pytest.fixture
def catalog_of(finished, store):
    """The catalog for made-up (bytes, train KL, development KL) of scalar2, binary and three checkpoints."""
    protocol = finished.store.load(finished.store.load(finished.link, StudyReceipt).protocol, StudyProtocol)
    header = finished.store.load(_envelope(finished), Envelope).header

    def build(figures, cap):
        envelopes, losses = {}, {}
        with store.transaction() as tx:
            for entry, (size, train, development) in zip(protocol.entries(), figures, strict=True):
                envelope = Envelope(header=header, size=size, data=finished.link, state=entry.name)
                envelopes[entry.name] = tx.put_record(envelope)
                losses[entry.name] = tx.put_record(Losses(kl=[train] * 16 + [development] * 8, nll=[]))
        return build_catalog(store, replace(protocol, roles=[RoleTable(id="role", cap=cap)]), envelopes, losses)

    return build


def _envelope(finished):
    from eve_runner.study.records.candidates import find_candidate

    return find_candidate(finished.store, finished.link, "binary").envelope


def test_a_checkpoint_worse_than_its_epoch_zero_is_kept_but_cannot_win(catalog_of):
    catalog = catalog_of([(200, 1, 1), (100, 3, 3), (110, 4, 4), (110, 4.5, 0.1), (110, 4, 2)], cap=110)
    assert [it.admitted for it in catalog.candidates] == [True, True, True, False, True]
    assert catalog.roles == {"role": "binary+sparse@2"}


def test_ties_go_to_fewer_bytes_then_to_the_name(catalog_of):
    assert catalog_of([(99, 1, 1), (100, 1, 1), *[(110, 1, 1)] * 3], cap=500).roles == {"role": "scalar2"}
    assert catalog_of([(200, 1, 2), (100, 1, 2), (110, 1, 2), *[(110, 1, 1)] * 2], 500).roles == {
        "role": "binary+sparse@1"
    }


def test_a_cap_is_a_bare_envelope_to_the_byte_and_each_base_has_its_best(catalog_of):
    (choice,) = catalog_of([(200, 1, 1), (100, 3, 3), (200, 3, 3), (200, 2, 2), (201, 1, 0.1)], cap="scalar2").choices
    assert (choice.cap, choice.winner) == (200, "scalar2")
    assert choice.best_of_base == {"scalar2": "scalar2", "binary": "binary+sparse@1"}


def test_a_role_that_nothing_fits_has_no_winner(catalog_of):
    assert catalog_of([(200, 1, 1)] * 5, cap=199).roles == {"role": None}
