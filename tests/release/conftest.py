import shutil
import sys
from types import SimpleNamespace

import pytest
import studies

import eve_runner
from eve_store import Store


def attest_and_release(store, ref, folder, **options):
    pdf = eve_runner.write_report(ref, folder / "report", store=store).pdf
    eve_runner.attest_tests(ref, [sys.executable, "-c", "pass"], store=store)
    eve_runner.attest_review(ref, pdf, "test suite", store=store)
    return eve_runner.write_release(ref, folder / "release", store=store, **options)


@pytest.fixture(scope="session")
def publish():
    return attest_and_release


@pytest.fixture(scope="session")
def released(tiny_model, tmp_path_factory):
    """The small study, run, attested and released once. Tests leave its store as it is."""
    folder = tmp_path_factory.mktemp("released")
    store, model = Store(folder / "store"), tiny_model("gpt2")
    ref = eve_runner.run(studies.spec(model, folder), store=store).ref
    release = attest_and_release(store, ref, folder)
    return SimpleNamespace(store=store, ref=ref, link=store.resolve(ref), release=release, folder=folder, model=model)


@pytest.fixture
def copy(released, tmp_path):
    """A copy of its store, to change."""
    return Store(shutil.copytree(released.store.path, tmp_path / "copy"))


@pytest.fixture
def failures():
    return lambda outcome: {check.name: check.detail for check in outcome.checks if check.status == "failed"}
