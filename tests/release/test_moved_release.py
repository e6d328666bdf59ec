import studies

import eve_runner
from eve_runner.hardware import environment
from eve_store import verify_file


def test_a_study_that_moved_is_released_and_verifies(tiny_model, store, publish, tmp_path, monkeypatch):
    spec = studies.spec(tiny_model(), tmp_path / "data", {"repairs": []})
    eve_runner.run(spec, store=store, until="selection")
    monkeypatch.setattr(environment, "_processor", lambda: ("x86_64 Another", []))
    publish(store, eve_runner.run(spec, store=store, resume=True).ref, tmp_path)
    report = verify_file(next(tmp_path.rglob("release.zip")))
    checks = {it.name: it for it in report.checks}
    assert report.verdict == "verified" and checks["source closure"].status == checks["moves"].status == "passed"
    assert "at the audit stage, to other hardware" in checks["moves"].detail and "tested code" not in checks
