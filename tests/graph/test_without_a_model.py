import sys

import pytest
from msgspec.structs import replace

from eve_runner.errors import EveError
from eve_runner.graph.dask.client import open_workers
from eve_runner.graph.executor import Executor
from eve_runner.graph.progress import Progress
from eve_runner.graph.step import Step
from eve_runner.graph.workspace import Workspace
from eve_runner.hardware.placement import Placement
from eve_runner.inputs.model import pin_model
from eve_runner.spec.tables import ModelTable

OPERATIONS = """
import os
from eve_store import Record

class Process(Record, tag="test.process.v1", frozen=True):
    id: int

def process(job, _):
    return Process(os.getpid())

def peek(job, _):
    open(__file__ + ".txt")

def model(job, _):
    job.model

def pin(job, _):
    job.workspace.pinned
"""


@pytest.fixture
def modelless(tmp_path, monkeypatch):
    (tmp_path / "modelless.py").write_text(OPERATIONS)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("modelless")
    del sys.modules["modelless"]


@pytest.fixture
def pinned(tiny_model, tmp_path):
    return pin_model(ModelTable(path=str(tiny_model())), tmp_path)


def step(operation="process", **settings):
    return Step("one", f"modelless:{operation}", packages=("modelless",), **settings)


def trace_of(workspace, step):
    (executor := Executor(workspace, 0, Progress(False))).output(step)
    return executor.trace()


def test_a_step_without_a_model_has_one_key_whatever_the_model_and_its_route(modelless, store, pinned):
    alone = trace_of(Workspace(store), step())
    routed = step(needs_model=False, mode="reference", placement=Placement(dtype="bfloat16"))
    (beside,) = trace_of(Workspace(store, pinned), routed).steps
    assert beside.reused and beside.key == alone.steps[0].key and beside.recipe.inputs == {}
    assert alone.faults() == [] and alone.model_environments == []
    assert not trace_of(Workspace(store, pinned), step()).steps[0].reused


@pytest.mark.parametrize("operation", ["model", "pin"])
def test_it_cannot_reach_the_model(modelless, store, pinned, operation):
    for workspace in Workspace(store), Workspace(store, pinned):
        with pytest.raises(EveError, match="step one: it asked for the model, but is keyed on none"):
            trace_of(workspace, step(operation, needs_model=False))


def test_a_step_with_a_model_cannot_hide_its_route(modelless, store):
    trace = trace_of(Workspace(store), step())
    recipe = replace(trace.steps[0].recipe, inputs={"model": "0" * 64})
    trace.steps[0] = replace(trace.steps[0], recipe=recipe, key=recipe.key)
    assert "names a model without a route" in trace.faults()[0]
    with pytest.raises(EveError, match="no input can be named 'model'"):
        step(inputs={"model": step()})


def test_a_worker_takes_it(modelless, store):
    with open_workers(1, None) as workers:
        executor = Executor(Workspace(store), 0, Progress(False), workers=workers)
        executor.expect([step()])
        assert executor.load(step(), modelless.Process) != modelless.process(None, None)
        with pytest.raises(EveError, match=r"step two: it opened .*\.txt, which is neither pinned"):
            executor.output(Step("two", "modelless:peek", packages=("modelless",)))
