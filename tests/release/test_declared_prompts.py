"""Prompts from a file are published only once their author has declared them public."""

import pytest
import studies
from experiment.specs import bundle, capture, edit, spec
from store import independent

import eve_runner
from eve_runner.experiment.run import running
from eve_runner.study.run import running as study_running
from eve_store import LeakFound, Store, pack, pull, push, verify, verify_pack

PROMPT = "Ann tested positive"
REMEDY = "give that input `public = true`"


@pytest.fixture
def run(tiny_model, store, tmp_path):
    (tmp_path / "prompts.csv").write_text(f"id,text\na,{PROMPT}\n")

    def run(*more, **keys):
        inputs = [{"file": str(tmp_path / "prompts.csv"), **keys}, *more]
        tables = {"captures": [capture()], "generation": {"max_new_tokens": 2}}
        return eve_runner.run(spec(tiny_model("llama"), inputs=inputs, **tables), store=store)

    return run


def published(store, path, *refs):
    done = pack(store, refs, path, public=True)
    assert verify_pack(path).verdict == "verified"
    objects = b"\n".join(independent.read_pack(path.read_bytes())[0].values())
    kinds = [f'"kind":"eve.{it}.v1"'.encode() for it in ("prompts", "texts", "outputs", "tensor")]
    shown = {it in objects for it in (PROMPT.encode(), *kinds)}
    assert len(shown) == 1
    path.unlink()
    return shown.pop(), " ".join(done.notes)


def test_undeclared_prompts_stay_behind_with_all_that_was_made_of_them(run, store, publish, tmp_path):
    path, silent = tmp_path / "public.pack", run()
    shown, notes = published(store, path, silent.ref)
    assert not shown and REMEDY in notes
    assert REMEDY in push(store, tmp_path / "site", [silent.ref], public=True).notes[0]
    pull(reader := Store(tmp_path / "reader"), tmp_path / "site")
    assert verify(reader, silent.ref).withheld and not reader.has(store.resolve(silent.result))
    with pytest.raises(eve_runner.EveError, match="private as a whole"):
        publish(store, silent.ref, tmp_path)
    assert not published(store, path, eve_runner.reproduce(silent.ref, store=store).ref)[0]
    assert not published(store, path, run(public=False).ref)[0]

    declared = run(public=True)
    assert (declared.protocol, declared.result, declared.computed) == (silent.protocol, silent.result, 0)
    assert published(store, path, declared.ref) == (True, "")
    assert published(store, path, declared.ref, silent.ref)[0]
    assert publish(store, declared.ref, tmp_path / "declared").verdict == "released"


def test_every_file_needs_its_own_declaration(run, store, tmp_path):
    (tmp_path / "more.csv").write_text("text\nAnother\n")
    assert not published(store, tmp_path / "pack", run({"file": str(tmp_path / "more.csv")}, public=True).ref)[0]
    with pytest.raises(eve_runner.SpecError, match=r"inputs\[1\].*`public` goes with `file`"):
        run({"id": "b", "text": "Inline", "public": False})


def test_rows_taken_from_such_a_run_are_withheld_too_under_the_same_ids(run, tiny_model, store, tmp_path):
    silent, declared = (
        eve_runner.run(spec(tiny_model("llama"), interventions=[edit("replace", source=bundle(it.ref))]), store=store)
        for it in (run(), run(public=True))
    )
    assert (silent.protocol, silent.result) == (declared.protocol, declared.result)
    for number, (outcome, shown) in enumerate([(silent, False), (declared, True)]):
        path = pack(store, [outcome.ref], tmp_path / str(number), public=True).path
        objects = independent.read_pack(path.read_bytes())[0].values()
        assert any(b'"kind":"eve.source-rows.v1"' in it for it in objects) == shown


def test_a_run_stored_before_there_were_declarations_is_refused(run, store, publish, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(running, "_privacy_notes", lambda experiment: [])
        old = run().ref
    with pytest.raises(LeakFound, match=REMEDY):
        pack(store, [old], tmp_path / "public.pack", public=True)
    with pytest.raises(LeakFound, match=REMEDY):
        push(store, tmp_path / "site", [old], public=True)
    with pytest.raises(eve_runner.ReleaseRefused, match=REMEDY):
        publish(store, old, tmp_path)

    replica = eve_runner.reproduce(old, store=store).ref
    assert not published(store, tmp_path / "replica.pack", replica)[0]


def test_a_release_of_undeclared_prompts_is_refused_with_the_remedy(run, store, tmp_path):
    with pytest.raises(eve_runner.EveError, match=REMEDY):
        eve_runner.write_release(run().ref, tmp_path / "release", store=store)


def test_a_study_that_was_stored_with_the_names_of_other_runs_is_refused(tiny_model, store, tmp_path, monkeypatch):
    table = studies.spec(tiny_model(), tmp_path, {"repairs": []})
    monkeypatch.setattr(study_running, "seen_by", lambda *_: {"fresh": ["secret-project/original", "small/first"]})
    ref = eve_runner.run(table, store=store).ref
    with pytest.raises(LeakFound, match=r"the names of other runs \(secret-project/original\)"):
        pack(store, [ref], tmp_path / "public.pack", public=True)
