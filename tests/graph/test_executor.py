import shutil
import sys

import msgspec
import pytest
import studies
import torch

import eve_runner
from eve_runner.graph.code import forget_source
from eve_runner.graph.executor import Executor
from eve_runner.graph.progress import Progress
from eve_runner.graph.step import Step
from eve_runner.graph.workspace import Workspace
from eve_runner.inputs.model import pin_model
from eve_runner.spec.tables import ModelTable
from eve_store import Store

PLUGIN = """
import msgspec
from eve_store import Record

class Term(msgspec.Struct):
    value: int

class Total(Record, tag="test.total.v1", frozen=True):
    value: int

def add(job, term):
    return Total(term.value + (job.seed or 0) + sum(job.load(role, Total).value for role in job.inputs))
"""


@pytest.fixture
def adder(tmp_path, monkeypatch):
    (tmp_path / "adder.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("adder")
    del sys.modules["adder"]
    forget_source()


@pytest.fixture
def executor(store, tiny_model, tmp_path):
    pinned = pin_model(ModelTable(path=str(tiny_model())), tmp_path)
    return lambda seed=0, **options: Executor(Workspace(Store(store.path), pinned), seed, Progress(False), **options)


def chain(adder, values, **settings):
    inputs = {}
    for number, value in enumerate(values):
        inputs = {
            "last": Step(f"add/{number}", "adder:add", adder.Term(value), inputs, packages=("adder",), **settings)
        }
    return inputs["last"]


def reused(executor, step):
    executor.output(step)
    return [taken.reused for taken in executor.trace().steps]


def test_a_long_chain_is_computed_once_and_its_trace_is_sound(adder, executor):
    first = executor()
    assert first.load(chain(adder, range(1500)), adder.Total).value == sum(range(1500))
    assert first.trace().faults() == []
    assert all(reused(executor(), chain(adder, range(1500))))


def test_only_what_follows_a_change_is_computed(adder, executor):
    executor().output(chain(adder, [1, 2, 3]))
    assert reused(executor(), chain(adder, [1, 5, 3])) == [True, False, False]
    assert reused(executor(memoize=False), chain(adder, [1, 2, 3])) == [False] * 3


def test_code_threads_and_instruction_set_are_in_the_key(adder, executor, tmp_path, monkeypatch):
    assert reused(executor(), chain(adder, [1], threads=1)) == [False]
    assert reused(executor(), chain(adder, [1], threads=3)) == [False]
    (tmp_path / "adder.py").write_text(PLUGIN + "# an edit, and no new version\n")
    forget_source()
    assert reused(executor(), chain(adder, [1], threads=1)) == [False]
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert reused(executor(), chain(adder, [1], threads=1)) == [False]
    assert reused(executor(), chain(adder, [1], threads=1)) == [True]


def test_a_hit_whose_output_is_gone_is_a_miss(adder, executor, store):
    executor().output(chain(adder, [1]))
    for folder in ("packs", "indexes"):
        shutil.rmtree(store.path / folder)
    assert reused(executor(), chain(adder, [1])) == [False]


def test_a_seed_comes_from_the_specs_and_the_steps_name(adder, executor):
    def seeds(seed):
        (running := executor(seed)).output(chain(adder, [0, 0], seeded=True))
        return [taken.recipe.seed for taken in running.trace().steps]

    assert seeds(0) == seeds(0) and len({*seeds(0), *seeds(1)}) == 4


def test_a_forged_trace_shows(adder, executor):
    (running := executor()).output(chain(adder, [1, 2]))
    trace = running.trace()
    trace.steps[0] = msgspec.structs.replace(trace.steps[0], output="0" * 64, key="1" * 64)
    assert len(trace.faults()) == 2


def test_a_run_neither_changes_nor_heeds_the_callers_settings(tiny_model, store, tmp_path):
    spec = studies.spec(
        tiny_model(), tmp_path / "data", {"data.fresh": {"sampled": True, "tokens": 128, "context": 32}}
    )
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    plain = eve_runner.run(spec, store=store)
    assert torch.equal(state, torch.get_rng_state()) and threads == torch.get_num_threads() and torch.is_grad_enabled()
    with torch.random.fork_rng(), torch.autocast("cpu"), torch.inference_mode():
        torch.manual_seed(5)
        assert eve_runner.run(spec, store=tmp_path / "other").result == plain.result


def test_each_step_logs_its_key_and_whether_the_memo_had_it(adder, executor, caplog):
    caplog.set_level("INFO", "eve_runner.graph")
    (first := executor()).output(chain(adder, [1]))
    executor().output(chain(adder, [1]))
    key = first.trace().steps[0].key
    assert caplog.messages[::2] == [f"step add/0: miss, key {key}", f"step add/0: hit, key {key}"]
