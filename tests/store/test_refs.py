import pickle

import pytest
from store import independent
from store.samples import SECRET, Note, blob, failed, put_note, put_run, write_folder

import eve_store as eve
from eve_store import AmbiguousRef, InvalidInput, Journal, JournalError, MissingObject, RefExists, Store, UnknownRef


def test_a_name_is_never_moved_or_reused(store):
    first, second = put_note(store, "first"), put_note(store, "second")
    with pytest.raises(RefExists, match="never moved"):
        eve.tag(store, second, "first")
    assert store.resolve("first") == first
    eve.drop(store, "first")
    eve.gc(store)
    with pytest.raises(RefExists, match="never reused"):
        eve.tag(store, second, "first")
    with pytest.raises(UnknownRef, match="dropped"):
        store.resolve("first")


def test_names_that_differ_in_case_or_are_long_have_files_of_their_own(store):
    link, long = put_note(store, "a"), "/".join(["x" * 200] * 4)
    for name in ("A", "a/b", f"{long}/1", f"{long}/2"):
        assert store.resolve(eve.tag(store, link, name).ref) == store.resolve(name) == link
    assert store.refs.names() == sorted(independent.verify_store(store.path))
    assert len({path.name.lower() for path in store.refs.folder.iterdir()}) == 5


def test_part_of_a_name_or_id_serves_if_it_is_unambiguous(store):
    first = put_note(store, "runs/demo/one")
    assert store.resolve("demo") == store.resolve(first.id[:7]) == first
    put_note(store, "runs/demo/two")
    with pytest.raises(AmbiguousRef, match="runs/demo/one, runs/demo/two"):
        store.resolve("demo")
    with pytest.raises(UnknownRef):
        store.resolve("dem")


@pytest.mark.parametrize("link", [blob(b"absent"), blob(b"absent").as_private()])
def test_a_ref_cannot_name_what_is_absent(store, link):
    with pytest.raises(MissingObject, match="was not created"), store.transaction() as transaction:
        transaction.create_ref("dangling", transaction.put_record(Note("", (link,))))
    assert not store.refs.names()


def test_a_blob_past_the_limit_is_refused(store):
    with pytest.raises(eve.LimitExceeded), store.transaction() as transaction:
        transaction.put_blob(bytes((4 << 20) + 1))


def test_tagging_a_private_object_by_id_does_not_publish_it(store, tmp_path):
    put_note(store, "run", private=[SECRET])
    eve.tag(store, blob(SECRET).id, "weights")
    with pytest.raises(InvalidInput, match="private as a whole"):
        eve.pack(store, ["weights"], tmp_path / "out.evepack", public=True)


def test_an_ended_transaction_takes_no_more(store):
    with store.transaction() as transaction:
        link = transaction.put_blob(b"x")
    for late in (lambda: transaction.put_blob(b"y"), lambda: transaction.create_ref("late", link)):
        with pytest.raises(InvalidInput, match="ended"):
            late()


def test_a_store_is_found_and_is_created_only_by_writing(tmp_path, monkeypatch):
    assert not Store.find().refs.names()
    assert not list(tmp_path.iterdir())
    put_note(Store.find(), "first")
    monkeypatch.chdir(write_folder(tmp_path / "below", {"f": b""}))
    assert pickle.loads(pickle.dumps(Store.find())).path == tmp_path / ".eve"
    monkeypatch.setenv("EVE_STORE", str(tmp_path / "below"))
    with pytest.raises(InvalidInput, match="not a store"):
        put_note(Store.find(), "second")


def test_a_stage_starts_once_and_ends_once(store):
    evidence, journal = put_note(store, "evidence"), Journal(store, "My study", "first")
    with pytest.raises(JournalError, match="not started"):
        journal.finish("fit", evidence)
    links = [step("fit", evidence) for step in (journal.start, *[journal.resume] * 11, journal.finish)]
    assert [link for link, _ in journal.entries("fit")] == links
    for step in (journal.start, journal.resume, journal.finish):
        with pytest.raises(RefExists):
            step("fit", evidence)
    assert Journal.replications(store, "My study") == ["first"]
    assert "journals/%4dy%20study/first/fit/resume-11" in independent.verify_store(store.path)


def test_journals_cannot_be_dropped_or_imitated(store):
    link = put_run(store)
    with pytest.raises(InvalidInput, match="cannot be dropped"):
        eve.drop(store, "journals/%44emo/first/fit/start")
    for name in ("journals/x", "x/journals/a/b/c/result", "signatures/x"):
        with pytest.raises(InvalidInput, match="reserved"):
            eve.tag(store, link, name)


@pytest.mark.parametrize("event", ["start", "resume-1", "result"])
def test_a_removed_journal_entry_shows_and_can_be_restored(store, tmp_path, event):
    put_run(store)
    backup = eve.pack(store, ["demo"], tmp_path / "backup.evepack", everything=True).path
    store.refs.path(name := f"journals/%44emo/first/fit/{event}").unlink()
    (failure,) = eve.verify(store, "runs/demo").failures
    assert failure.name == "journals" and name in failure.detail
    if event != "result":
        with pytest.raises(JournalError, match="removed"):
            Journal(store, "Demo", "first").entries("fit")
    assert not eve.repair(store, [backup]).unrepaired
    assert not failed(eve.verify_all(store))


def test_a_journal_that_was_begun_again_no_longer_backs_the_first_run(store):
    put_run(store)
    for name in store.refs.names("journals/"):
        store.refs.path(name).unlink()
    put_run(store, "runs/retry")
    assert failed(eve.verify(store, "runs/demo")) == {"journals"}


def test_the_log_of_a_run_is_its_journal_in_order(store):
    put_run(store)
    assert [one.name.split("/")[-1] for one in eve.log(store, "demo")] == ["start", "resume-1", "result", "demo"]
