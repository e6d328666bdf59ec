import pytest

from eve_plugins.conformance import assert_conforms


@pytest.mark.parametrize("name", ["codebook", "bias", "mlp-input", "clamp-projection", "probability-difference"])
def test_it_conforms(name):
    assert_conforms(name)
