import base64
import os
import traceback
from functools import partial
from pathlib import Path

import pytest
from store import independent
from store.samples import noise, put_note, put_run
from store.servers import Files, cut, record_pauses, reply, serving

import eve_store as eve
from eve_store import InvalidInput, RemoteError
from eve_store.transfer.remotes import push


@pytest.fixture
def site(tmp_path):
    with serving(partial(Files, directory=tmp_path / "site"), ranges=True) as server:
        yield server


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    return record_pauses(monkeypatch, "urllib3.util.retry")


@pytest.fixture
def pushed(store):
    """Three refs, each by a push of its own."""
    names = ["first", "second", "third"]
    for seed, name in enumerate(names):
        put_note(store, name, noise(5000, seed))
        eve.push(store, "site", [name], public=False)
    return names


def at_first(count, part, fault):
    faults = [fault] * count
    return lambda request: part in request.path and faults and faults.pop()(request)


def is_absent(request):
    return not Path(request.translate_path(request.path)).is_file()


forbid = partial(reply, status=403)
show_page = partial(reply, status=200, body=b"\n<!DOCTYPE html><title>Our lab</title>")
show_text = partial(reply, status=200, body=b"Welcome to our lab")
show_json = partial(reply, status=200, body=b'{"error": "not found"}')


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
    monkeypatch.setattr(push, "PACK_BYTES", 1000)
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
    with pytest.raises(RemoteError, match=f"{site.url}/format is a web page"):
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


@pytest.mark.parametrize("part", ["format", "pushes/00000002", "packs"])
@pytest.mark.parametrize("status", [429, 503, None], ids=lambda status: str(status or "cut body"))
def test_passing_failures_are_retried_after_growing_pauses(other, site, pushed, pauses, part, status):
    def cut_body(request):
        return reply(request, 200, b"{", **{"Content-Length": 99}) and cut(request)

    site.fault = at_first(3, part, partial(reply, status=status) if status else cut_body)
    assert eve.pull(other, site.url, ["second"]).created == ["second"]
    assert 1 <= pauses[0] < pauses[1]


@pytest.mark.parametrize(("asked", "waits"), [("7", [7]), ("99999", [60]), ("soon", [])])
def test_retry_after_is_obeyed_within_reason(site, pushed, pauses, asked, waits):
    site.fault = at_first(1, "format", partial(reply, status=429, **{"Retry-After": asked}))
    assert len(eve.remote_refs(site.url)) == 3 and pauses == waits


def test_a_lasting_failure_ends(site, pushed):
    site.fault = partial(reply, status=429)
    with pytest.raises(RemoteError, match="status 429"):
        eve.remote_refs(site.url)
    assert len(site.requests) == 5


@pytest.mark.parametrize("answer", [forbid, show_page, show_text, show_json], ids=["403", "page", "text", "json"])
def test_a_host_may_have_its_own_answer_for_absent_files(other, site, pushed, answer):
    site.fault = lambda request: is_absent(request) and answer(request)
    assert eve.pull(other, site.url).created == pushed
    once = at_first(1, "pushes/00000003", answer)
    site.fault = lambda request: once(request) or (is_absent(request) and answer(request))
    assert [ref.name for ref in eve.remote_refs(site.url)] == pushed


@pytest.mark.parametrize("answer", [forbid, show_page], ids=["403", "page"])
@pytest.mark.parametrize("refused", ["the newest", "the newer", "all from then on"])
def test_a_refusal_within_the_list_of_pushes_is_not_its_end(other, site, pushed, answer, refused):
    def is_refused(request):
        if refused == "all from then on":
            return request.path not in ("/format", "/pushes/00000001") or site.requests.count(request.path) > 1
        return request.path == "/pushes/00000003" if refused == "the newest" else request.path > "/pushes/00000001"

    site.fault = lambda request: is_refused(request) and answer(request)
    with pytest.raises(RemoteError, match=r"may not be read|now refused"):
        eve.pull(other, site.url)
    assert not other.refs.names()


def without_length(request, share=1.0):
    """Answers as HTTP/1.0 may, with a body that ends when the connection closes."""
    if is_absent(request):
        return False
    data = Path(request.translate_path(request.path)).read_bytes()
    request.send_response(200)
    request.end_headers()
    request.wfile.write(data[: int(share * len(data))])
    return True


@pytest.mark.parametrize("part", ["format", "pushes/00000002", "packs"])
@pytest.mark.parametrize("share", [0, 0.02, 0.5])
def test_a_cut_reply_without_a_length_is_retried_and_not_called_damage(other, site, pushed, part, share):
    site.fault = lambda request: without_length(request, share if part in request.path else 1)
    with pytest.raises(RemoteError, match="was cut off"):
        eve.pull(other, site.url)
    twice = at_first(2, part, partial(without_length, share=share))
    site.fault = lambda request: twice(request) or without_length(request)
    assert eve.pull(other, site.url).created == pushed


@pytest.mark.parametrize("absent", [partial(reply, status=404), show_text], ids=["404", "text"])
@pytest.mark.parametrize("spoil", [lambda data: b"....." + data[5:], lambda data: data[:-9]], ids=["start", "end"])
def test_a_damaged_push_is_not_taken_for_a_page(other, site, pushed, absent, spoil):
    newest = Path("site/pushes/00000003")
    data = newest.read_bytes()
    newest.unlink()
    newest.write_bytes(spoil(data))
    site.fault = lambda request: is_absent(request) and absent(request)
    with pytest.raises(eve.Damage, match="push is damaged"):
        eve.pull(other, site.url)


def test_a_range_may_come_in_pieces(store, other, site, pushed):
    site.most = 1000
    eve.pull(other, site.url)
    assert independent.verify_store(other.path) == independent.verify_store(store.path)


def test_a_wrong_range_is_blamed_on_the_server_and_a_short_pack_on_the_remote(other, site, pushed):
    site.fault = at_first(1, "packs", partial(reply, status=206, body=b"x", **{"Content-Range": "bytes 0-0/9999"}))
    with pytest.raises(RemoteError, match="another range"):
        eve.pull(other, site.url, ["first"])
    for path in Path("site/packs").iterdir():
        os.truncate(path, 3000)
    with pytest.raises(eve.VerificationFailed, match="damaged or gone"):
        eve.pull(other, site.url)
