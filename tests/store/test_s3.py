"""Against a real S3 server, through a proxy that spoils chosen requests. test_remotes.py also runs against it."""

import traceback

import pytest
from store import independent
from store.samples import noise, put_note, read_folder
from store.servers import record_pauses, reply, reply_in_part

import eve_store as eve
from eve_store import RefExists, RemoteError
from eve_store.transfer.remotes import push

PARTS = [noise(50_000, seed) for seed in range(6)]


@pytest.fixture
def run(store, monkeypatch):
    monkeypatch.setattr(push, "PACK_BYTES", 10_000)
    return put_note(store, "run", *PARTS)


@pytest.fixture(autouse=True)
def pauses(bucket, monkeypatch):
    return record_pauses(monkeypatch, "urllib3.util.retry", "botocore.endpoint")


def refuse_once(chosen, status, code, **headers):
    faults, body = [None], f"<Error><Code>{code}</Code></Error>".encode()
    return lambda request: chosen(request) and faults and not faults.pop() and reply(request, status, body, **headers)


def uploaded(bucket):
    return sum(size for method, _, size, _ in bucket.requests if method == "PUT")


def once(fault, chosen):
    faults = [fault]
    return lambda request: chosen(request) and faults and faults.pop()


def creates_a_ref(request):
    return request.command == "PUT" and "/pushes/" in request.path


def test_few_bytes_beyond_the_new_objects_cross_the_wire(store, bucket, run):
    eve.push(store, bucket.remote, public=False)
    assert uploaded(bucket) > 300_000
    bucket.requests.clear()
    put_note(store, "changed", *PARTS, noise(5000, 9))
    eve.push(store, bucket.remote, public=False)
    assert 5000 < uploaded(bucket) < 8000


def test_a_push_whose_connection_is_cut_resumes(store, other, bucket, run):
    bucket.fault = lambda request: PARTS[-1] in request.body and "cut request"
    with pytest.raises(RemoteError, match="again"):
        eve.push(store, bucket.remote, public=False)
    assert not eve.remote_refs(bucket.remote)
    bucket.fault, bucket.requests = lambda _: None, []
    assert eve.push(store, bucket.remote, public=False).objects == 1
    assert uploaded(bucket) < 55_000
    eve.pull(other, bucket.remote)
    assert independent.verify_store(other.path) == {"run": run.id}


def test_a_pull_whose_connection_is_cut_resumes(store, other, bucket, run):
    last = []
    bucket.fault = lambda request: PARTS[-1] in request.body and last.append(request.path)
    eve.push(store, bucket.remote, public=False)
    bucket.fault = lambda request: request.path in last and "cut reply"
    with pytest.raises(RemoteError):
        eve.pull(other, bucket.remote)
    assert not other.refs.names()
    bucket.fault = lambda _: None
    assert eve.pull(other, bucket.remote).objects == 1
    assert independent.verify_store(other.path) == {"run": run.id}


@pytest.mark.parametrize("attempts", ["1", "2"], ids=["no retry", "the SDK retries"])
def test_after_a_lost_reply_the_ref_is_read_back(store, bucket, run, monkeypatch, attempts):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", attempts)
    bucket.fault = once("lose reply", creates_a_ref)
    assert eve.push(store, bucket.remote, public=False).created == ["run"]
    writes = [path for method, path, _, _ in bucket.requests if method == "PUT" and "/pushes/" in path]
    assert len(writes) == int(attempts) and len(set(writes)) == 1


def test_a_lost_reply_does_not_hide_a_lost_race(store, other, bucket, run):
    rival = put_note(other, "run", b"rival")

    def overtake(request):
        if creates_a_ref(request):
            bucket.fault = lambda _: None
            eve.push(other, bucket.remote, public=False)
            return "lose reply"
        return None

    bucket.fault = overtake
    with pytest.raises(RefExists):
        eve.push(store, bucket.remote, public=False)
    assert [ref.id for ref in eve.remote_refs(bucket.remote)] == [rival.id]


def test_a_write_that_never_arrived_is_an_error(store, bucket, run):
    bucket.fault = once("cut request", creates_a_ref)
    with pytest.raises(RemoteError):
        eve.push(store, bucket.remote, public=False)
    assert eve.push(store, bucket.remote, public=False).objects == 0


def test_bytes_spoiled_on_the_way_are_refused(store, bucket, run):
    def spoil(request):
        request.body = request.body.replace(PARTS[2], PARTS[3])

    bucket.fault = spoil
    with pytest.raises(RemoteError, match="answered"):
        eve.push(store, bucket.remote, public=False)
    assert not eve.remote_refs(bucket.remote)


def test_a_server_that_ignores_conditions_is_refused(store, bucket, run):
    bucket.fault = lambda request: "If-None-Match" in request.headers and "say created"
    with pytest.raises(RemoteError, match="ignores conditional writes"):
        eve.push(store, bucket.remote, public=False)
    assert uploaded(bucket) < 1000


def test_credentials_reach_no_record_and_no_message(store, other, bucket, run, monkeypatch):
    eve.push(store, bucket.remote, public=False)
    eve.pull(other, bucket.remote)
    assert not any(b"eve-test-" in data for data in (read_folder(store.path) | read_folder(other.path)).values())
    for secret, cause in (("eve-test-wrong", "SignatureDoesNotMatch"), ("", "PartialCredentials")):
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
        with pytest.raises(RemoteError, match=cause) as raised:
            eve.pull(other, bucket.remote)
        assert "eve-test-" not in "".join(traceback.format_exception(raised.value))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(RemoteError, match="needs credentials"):
        eve.pull(other, bucket.remote)


def test_a_bucket_that_does_not_exist_is_named(store, bucket, run):
    with pytest.raises(RemoteError, match="NoSuchBucket"):
        eve.push(store, "s3://eve-test-absent/store", public=False)


@pytest.mark.parametrize("part", ["format", "/packs/"])
def test_a_reply_that_is_cut_in_its_body_is_fetched_again(store, other, bucket, run, part):
    eve.push(store, bucket.remote, public=False)
    bucket.fault = once("cut reply", lambda request: part in request.path)
    assert eve.pull(other, bucket.remote).created == ["run"]
    assert "cut reply" in [fault for *_, fault in bucket.requests]


@pytest.mark.parametrize(("method", "status", "code"), [("PUT", 429, "TooManyRequests"), ("GET", 503, "SlowDown")])
def test_retry_after_is_obeyed(store, bucket, run, monkeypatch, pauses, method, status, code):
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    bucket.fault = refuse_once(lambda request: request.command == method, status, code, **{"Retry-After": 7})
    assert eve.push(store, bucket.remote, public=False).created == ["run"]
    assert pauses.count(7) == 1


@pytest.mark.parametrize("part", ["format", "/pushes/", "/packs/"])
def test_one_conflict_stops_nothing(store, bucket, run, part):
    bucket.fault = refuse_once(lambda it: it.command == "PUT" and part in it.path, 409, "ConditionalRequestConflict")
    assert eve.push(store, bucket.remote, public=False).created == ["run"]
    assert [ref.id for ref in eve.remote_refs(bucket.remote)] == [run.id]


def test_a_range_may_come_in_pieces(store, other, bucket, run):
    packs = {}
    bucket.fault = lambda request: packs.update({request.path: request.body})
    eve.push(store, bucket.remote, public=False)
    bucket.fault = lambda request: "/packs/" in request.path and reply_in_part(request, packs[request.path], 20_000)
    eve.pull(other, bucket.remote)
    assert independent.verify_store(other.path) == {"run": run.id}


def test_only_the_creation_of_a_remote_writes_a_key_twice_and_it_outlasts_a_limit(store, bucket, run, monkeypatch):
    def writes():
        return [path for method, path, _, _ in bucket.requests if method == "PUT"]

    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    bucket.fault = refuse_once(lambda it: it.command == "PUT" and it.path in writes(), 429, "TooManyRequests")
    assert eve.push(store, bucket.remote, public=False).created == ["run"]
    bucket.requests.clear()
    put_note(store, "next")
    eve.push(store, bucket.remote, public=False)
    assert len(writes()) == len(set(writes())) == 3
    put_note(store, "last")
    bucket.fault = lambda request: "If-None-Match" in request.headers and "say created"
    with pytest.raises(RemoteError, match="ignores conditional writes"):
        eve.push(store, bucket.remote, public=False)
