import sys
from pathlib import Path

import pytest

from eve_runner.graph.code import forget_source

sys.path.insert(0, str(Path(__file__).parent))


@pytest.fixture
def plugin_file(tmp_path, monkeypatch):
    """`plugin_file(source)` writes a local plugin. Whatever the test loads is forgotten after it."""
    monkeypatch.setenv("EVE_PLUGINS", "")
    forget_source()  # An earlier test may have had another plugin of the same name.

    def write(source, name="mine"):
        (tmp_path / f"{name}.py").write_text(source)
        return tmp_path / f"{name}.py"

    yield write
    for module in [name for name in sys.modules if name.startswith("eve_local_")]:
        del sys.modules[module]
