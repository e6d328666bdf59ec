import gc
import os
from pathlib import Path

import pytest

from eve_store import Store

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("EVE_TEST_DATA", ROOT.parent / "shared" / "data")).absolute()
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent; set EVE_TEST_DATA to the folder that holds wikitext-2-raw")
    return folder


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """`tiny_model("llama")` is the folder of a small random model, shared by the tests, which must not change it."""
    import tiny

    root = tmp_path_factory.mktemp("models")

    def folder(model_type="gpt2"):
        return root / model_type if (root / model_type).exists() else tiny.save_model(root / model_type, model_type)

    return folder


@pytest.fixture(autouse=True, scope="module")
def _short_collections():
    """Spares each collection the million objects that torch, transformers and earlier tests have left."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()
