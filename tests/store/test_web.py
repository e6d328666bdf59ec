import base64
import os
import traceback
from functools import partial
from pathlib import Path

import pytest
from store import independent
from store.samples import noise, put_note, put_run
from store.servers import Files, cut, reply, serving

import eve_store as eve
from eve_store import InvalidInput, RemoteError
from eve_store.remotes import pushing


@pytest.fixture
def site(tmp_path):
    with serving(partial(Files, directory=tmp_path / "site"), ranges=True) as server:
        yield server


@pytest.mark.parametrize("ranges", [True, False])
def test_a_static_server_is_enough_to_pull_from(store, other, site, ranges):
    put_run(store)
    eve.push(store, "site/lab", public=False)
    site.ranges = ranges
    eve.pull(other, f"{site.url}/lab/", ["demo"])
    assert independent.verify_store(other.path) == independent.verify_store(store.path)
    assert ranges or len([path for path in site.requests if "packs" in path]) == 1
    with pytest.raises(InvalidInput, match="only be read"):
        eve.push(store, site.url, public=True, all_refs=True)


def test_ranges_spare_what_is_not_wanted(store, other, site):
    put_note(store, "small", b"leaf")
    put_note(store, "large", noise(500_000))
    eve.push(store, "site", public=False)
    assert eve.pull(other, site.url, ["small"]).bytes < 1000


def test_a_pull_that_is_cut_off_resumes(store, other, site, monkeypatch):
    monkeypatch.setattr(pushing, "PACK_BYTES", 1000)
    put_note(store, "run", *(noise(2000, seed) for seed in range(6)))
    eve.push(store, "site", public=False)
    (last,) = [path.name for path in Path("site/packs").iterdir() if noise(2000, 5) in path.read_bytes()]
    site.fault = lambda request: (
        last in request.path and reply(request, 206, b"half", **{"Content-Length": 2009}) and cut(request)
    )
    with pytest.raises(RemoteError, match="again"):
        eve.pull(other, site.url)
    assert not other.refs.names()
    faults = [cut, partial(reply, status=503)]
    site.fault = lambda request: last in request.path and faults and faults.pop()(request)
    assert eve.pull(other, site.url).objects == 1


def test_a_page_in_place_of_a_file_is_named(other, site):
    site.fault = lambda request: reply(request, 200, b"<html>Sign in</html>")
    with pytest.raises(eve.Damage, match=f"{site.url}/format"):
        eve.pull(other, site.url)


def test_a_served_working_store_gets_advice(other, site):
    put_note(eve.Store("site"), "run")
    with pytest.raises(InvalidInput, match="push to a new folder"):
        eve.pull(other, site.url)


def test_credentials_come_from_netrc(store, other, site):
    put_note(store, "run")
    eve.push(store, "site", public=False)
    right = "Basic " + base64.b64encode(b"reader:dummy-word").decode()
    site.fault = lambda request: request.headers["Authorization"] != right and reply(request, 401)
    with pytest.raises(RemoteError, match="status 401"):
        eve.pull(other, site.url)
    Path(os.environ["NETRC"]).write_text("machine 127.0.0.1 login reader password dummy-word\n")
    assert eve.pull(other, site.url).created == ["run"]


@pytest.mark.parametrize("form", ["http://me:{}@{}", "http://me:{}/x@{}", "http://{1}/?token={0}", "http://{1}/moved"])
def test_no_message_repeats_a_secret_in_a_url(other, site, form):
    secret = os.urandom(8).hex()
    site.fault = lambda request: cut(request) if "?" in request.path else reply(request, 302, Location=f"/x?s={secret}")
    with pytest.raises((InvalidInput, RemoteError)) as raised:
        eve.pull(other, form.format(secret, site.url.removeprefix("http://")))
    assert secret not in "".join(traceback.format_exception(raised.value))
