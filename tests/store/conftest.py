import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from store.servers import Proxy, serving

from eve_store import Store
from eve_store.cli import main


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if re.match("(?i)eve_(store|key_passphrase|.*_limit)$|aws_|.*_proxy$", name):
            monkeypatch.delenv(name)
    # No test may find the developer's credentials, or look for any beyond this machine.
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "NETRC"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def unsynced(monkeypatch):
    """For tests that write very many files, and are not about durability."""
    monkeypatch.setattr(os, "fsync", lambda fd: None)


@pytest.fixture
def cli():
    """Runs `eve-store ... --json`, requires the exit status, and returns the document."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, [*map(str, arguments), "--json"], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout)

    return run


@pytest.fixture
def install(monkeypatch):
    """Stands a function in for a package's entry point, and hides those that really are installed."""
    entries = []
    monkeypatch.setattr("importlib.metadata.entry_points", lambda group: [it for it in entries if it.group == group])
    return lambda group, name, value: entries.append(SimpleNamespace(group=group, name=name, load=lambda: value))


@pytest.fixture
def race():
    """Runs a function of racers.py in that many processes at once, and returns what each gave."""

    def run(function, count, *arguments):
        command = [sys.executable, Path(__file__).with_name("racers.py"), function, str(count), *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.fixture
def other(tmp_path):
    return Store(tmp_path / "other")


@pytest.fixture
def bucket(monkeypatch):
    """A new prefix on the server that .ci/s3 starts, reached through a proxy that can spoil requests."""
    endpoint = os.environ.get("EVE_TEST_S3", "")
    if not endpoint.startswith("http://127.0.0.1:"):
        pytest.skip("there is no S3 server on loopback; `source .ci/s3` starts one")
    pytest.importorskip("botocore", reason="the s3 extra is not installed")
    with serving(Proxy, upstream=endpoint.removeprefix("http://")) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "eve-test-key")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "eve-test-secret")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        proxy.remote = f"s3://eve-test/{os.urandom(8).hex()}"
        yield proxy
