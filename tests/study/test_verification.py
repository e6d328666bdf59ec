import random
import shutil
import subprocess
import sys

import manual
import pytest
from msgspec.structs import replace
from store import independent

import eve_runner
from eve_runner.runs.provenance import Provenance
from eve_runner.spec.reading import set_field
from eve_runner.study.records import stored as records
from eve_runner.study.verify.checks import check_study
from eve_store import CheckContext, JournalEntry, Store, pack, unpack, verify, verify_all, verify_file


class Forger:
    """Rewrites one record of a study, and the links that lead to it, as someone who owns the store could."""

    def __init__(self, store, link):
        self.store = store
        self.receipt = store.load(link, records.StudyReceipt)
        self.result = store.load(self.receipt.result, records.StudyResult)
        self.catalog = store.load(self.result.catalog, records.Catalog)

    def put(self, record):
        with self.store.transaction() as tx:
            return tx.put_record(record)

    def edited(self, link, kind, **changes):
        return self.put(replace(self.store.load(link, kind), **changes))

    def with_receipt(self, **changes):
        return self.put(replace(self.receipt, **changes))

    def with_spec(self, field, value):
        stored = self.store.load(self.receipt.spec, records.StoredSpec)
        set_field(stored.table, field, value)
        return self.with_receipt(spec=self.put(stored))

    def with_result(self, **changes):
        return self.with_receipt(result=self.put(replace(self.result, **changes)))

    def with_catalog(self, **changes):
        return self.with_result(catalog=self.put(replace(self.catalog, **changes)))

    def with_candidate(self, name, **changes):
        return self.with_catalog(
            candidates=[replace(it, **changes) if it.name == name else it for it in self.catalog.candidates]
        )

    def with_envelope(self, name, **changes):
        envelope = self.edited(self.catalog.by_name[name].envelope, records.Envelope, **changes)
        return self.with_candidate(name, envelope=envelope)

    def with_findings(self, change):
        findings = self.store.load(self.result.audit, records.Audit).findings
        return self.with_result(audit=self.put(records.Audit(change(findings))))

    def with_fresh(self, **changes):
        fresh = self.edited(self.result.windows["fresh"], records.Window, **changes)
        return self.with_result(windows=self.result.windows | {"fresh": fresh})

    @property
    def calibration(self):
        return self.store.load(self.result.windows["calibration"], records.Window)

    @property
    def last(self):
        return self.store.load(self.receipt.journal, JournalEntry)


FORGERIES = [
    ("spec", lambda it: it.with_spec("bases[0].bits", 3)),
    ("spec", lambda it: it.with_spec("data.fresh.previously_seen", True)),
    ("spec", lambda it: it.with_spec("execution.dtype", "bfloat16")),
    ("pins", lambda it: it.with_receipt(provenance=it.edited(it.receipt.provenance, Provenance, sources={}))),
    ("catalog complete", lambda it: it.with_catalog(candidates=it.catalog.candidates[:-1])),
    ("paid bytes", lambda it: it.with_candidate("binary", bytes=100)),
    ("paid bytes", lambda it: it.with_envelope("binary", size=100)),
    ("envelopes", lambda it: it.with_envelope("binary+sparse@1", state="0" * 64)),
    ("aliases", lambda it: it.with_candidate("binary+sparse@0", alias_of=None)),
    ("aliases", lambda it: it.with_candidate("binary+sparse@1", alias_of="scalar2")),
    ("mean losses", lambda it: it.with_candidate("binary", development_kl=0.001)),
    ("admission", lambda it: it.with_candidate("binary+sparse@2", admitted=False)),
    ("role selection", lambda it: it.with_catalog(choices=[replace(c, winner="binary") for c in it.catalog.choices])),
    ("step outputs", lambda it: it.with_candidate("binary", losses=it.catalog.by_name["scalar2"].losses)),
    ("audit", lambda it: it.with_findings(lambda found: found[:-1])),
    ("audit", lambda it: it.with_findings(lambda found: [replace(f, measured=0.5) for f in found])),
    ("audit", lambda it: it.with_findings(lambda found: [replace(f, measured=0.5, allowed=1.0) for f in found])),
    ("stage order", lambda it: it.with_receipt(journal=it.put(replace(it.last, after=())))),
    ("stage order", lambda it: it.with_receipt(attempts=[it.receipt.journal])),
    (
        "freeze before evaluation",
        lambda it: it.with_receipt(freeze=it.edited(it.receipt.freeze, records.Freeze, roles={})),
    ),
    ("freeze before evaluation", lambda it: it.with_candidate("binary", train_kl=0.0)),
    ("evaluation complete", lambda it: it.with_result(evaluation=it.put(records.Evaluation({})))),
    ("disjoint windows", lambda it: it.with_fresh(fingerprints=it.calibration.fingerprints[:1])),
    ("window tokens", lambda it: it.with_fresh(tokens=it.calibration.tokens)),
]


@pytest.mark.parametrize(("name", "forge"), FORGERIES, ids=[name for name, _ in FORGERIES])
def test_a_forged_claim_fails_its_check(finished, name, forge):
    def status(link):
        return {check.name: check for check in check_study(CheckContext(finished.store), link)}[name]

    forged = status(forge(Forger(finished.store, finished.link)))
    assert (status(finished.link).status, forged.status) == ("passed", "failed")
    assert "Error" not in forged.detail  # it failed for a reason of its own, and did not merely crash


def test_a_flipped_byte_in_any_file_fails_by_name(small, store):
    run = eve_runner.run(small({"repairs[0].epochs": 1}), store=store)
    rng = random.Random(0)
    files = [path for path in sorted(store.path.rglob("*")) if path.is_file() and path.stat().st_size]
    kinds = {path.relative_to(store.path).parts[0]: path for path in files}
    for path in [*kinds.values(), *rng.sample(files, 12)]:
        original = path.read_bytes()
        at = rng.randrange(len(original))
        path.chmod(0o644)
        path.write_bytes(original[:at] + bytes([original[at] ^ 1]) + original[at + 1 :])
        assert verify_all(Store(store.path)).failures, f"byte {at} of {path}"
        path.write_bytes(original)
    assert verify(Store(store.path), run.ref, complete=True).verdict == "verified"


def test_a_pack_verifies_elsewhere_without_torch(finished, store, tmp_path):
    pack(finished.store, [finished.run.ref], tmp_path / "study.pack", everything=True)
    unpack(store, tmp_path / "study.pack")
    script = """if True:
        import sys, eve_runner, eve_store
        store, ref = eve_store.Store(sys.argv[1]), "runs/small/original"
        assert eve_store.verify(store, ref, complete=True, expect=sys.argv[2]).verdict == "verified"
        assert eve_runner.inspect(ref, store=store).text() and eve_runner.compare(ref, ref, store=store).same_result
        assert not {"torch", "transformers"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", script, store.path, finished.run.result], check=True)


def test_a_public_pack_says_what_it_takes_on_trust(finished, store, tmp_path):
    pack(finished.store, [finished.run.ref], tmp_path / "study.pack", public=True)
    unpack(store, tmp_path / "study.pack")
    report = verify(store, finished.run.ref)
    unchecked = {check.name for check in report.checks if check.status == "not-checked"}
    assert (report.verdict, unchecked) == ("verified", {"withheld", "envelopes", "window tokens"})
    assert eve_runner.inspect(finished.run.ref, store=store) == finished.run.summary
    held = b"".join(path.read_bytes() for path in store.path.rglob("*") if path.is_file())
    held += b"".join(independent.read_pack((tmp_path / "study.pack").read_bytes())[0].values())  # decompressed
    assert b"eve.provenance" in held and str(finished.store.path.parent).encode() not in held
    with pytest.raises(eve_runner.EveError, match="private"):
        eve_runner.export(finished.run.ref, tmp_path / "model", store=store, candidate="binary")


def test_a_removed_journal_entry_shows(finished, tmp_path):
    copy = Store(shutil.copytree(finished.store.path, tmp_path / "copy"))
    (entry,) = (it for it in (copy.path / "refs").rglob("*") if it.is_file() and b"/audit/start" in it.read_bytes())
    entry.unlink()
    assert [check.name for check in verify(copy, finished.run.ref).failures] == ["journals"]


def test_the_summary_says_that_nothing_was_measured_for_a_run_and_not_for_a_folder(finished, store, tmp_path):
    pack(finished.store, [finished.run.ref], tmp_path / "study.pack", public=True)
    text = manual.invoke(["eve-store", "verify", tmp_path / "study.pack"]).stdout
    assert "nothing was measured again" in text.splitlines()[-1] and "`eve audit`" in text.splitlines()[-1]
    report = verify(finished.store, finished.run.ref, complete=True)
    assert (report.verdict, report.notes) == ("verified", text.splitlines()[-1:])
    with store.transaction() as tx:
        tx.create_ref("folder", tx.put_tree(tmp_path / "study.pack"))
    assert verify(store, "folder").notes == []


@pytest.mark.parametrize(("module", "verdict"), [("study.verify.checks", "verified"), ("release.opening", "failed")])
def test_a_checker_or_opener_that_cannot_be_imported_says_why(finished, tmp_path, monkeypatch, module, verdict):
    monkeypatch.setitem(sys.modules, f"eve_runner.{module}", None)
    (tmp_path / "release.zip").write_bytes(b"PK")
    report = verify(finished.store, finished.run.ref) if "study" in module else verify_file(tmp_path / "release.zip")
    (check,) = (it for it in report.checks if it.status == "not-checked")
    assert module in check.detail and report.verdict == verdict  # a file that nobody read is not verified
