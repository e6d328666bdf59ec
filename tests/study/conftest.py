from types import SimpleNamespace

import pytest
import studies

import eve_runner
from eve_store import Store


@pytest.fixture
def small(tiny_model, tmp_path):
    """`small(changes)` is the spec of the small study."""
    return lambda changes=None, model="gpt2": studies.spec(tiny_model(model), tmp_path / "data", changes)


@pytest.fixture(scope="session")
def finished(tiny_model, tmp_path_factory):
    """The small study, run once. Tests may add objects to its store, but no refs."""
    folder = tmp_path_factory.mktemp("finished")
    spec, store = studies.spec(tiny_model("gpt2"), folder), Store(folder / "store")
    run = eve_runner.run(spec, store=store)
    return SimpleNamespace(spec=spec, store=store, run=run, link=store.resolve(run.ref))
