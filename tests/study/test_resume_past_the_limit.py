"""What an unfinished replication needs is never evicted from the memo."""

import eve_runner
from eve_store import gc


def test_a_stopped_study_goes_on_without_computing_a_step_again(small, store, finished, monkeypatch):
    monkeypatch.setenv("EVE_MEMO_LIMIT", "1K")
    stopped = eve_runner.run(small(), store=store, until="selection")
    gc(store)
    run = eve_runner.run(small(), store=store, resume=True)
    assert (run.reused, run.result) == (stopped.computed, finished.run.result)
    gc(store)
    assert not store.memo.entries()
