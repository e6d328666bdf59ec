"""A study that could never finish is refused at once, in a process whose memory and processor time are capped."""

import json
import subprocess
import sys

REFUSE = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
import eve_runner

store, cases = json.load(sys.stdin)
for call, spec in cases:
    try:
        getattr(eve_runner, call)(spec, **({} if call == "validate" else {"store": store}))
        print("accepted")
    except eve_runner.EveError as error:
        print(error)
"""


def test_what_is_over_a_limit_is_refused_by_its_field(small, store):
    def bases(count):
        return {"bases": [{"id": f"b{it}", "family": "binary"} for it in range(count)], "roles": [], "repairs": []}

    def sampled(tokens, **more):
        return {"sampled": True, "tokens": tokens, "context": 32, **more}

    epochs = [{"id": "scales", "family": "scales", "epochs": 999}]
    refusals = {
        "data.fresh.tokens: the study would sample 300,000,000,000 tokens": {"data.fresh": sampled(3 * 10**11)},
        "data.calibration.tokens: the study": {"data.calibration": sampled(3 * 10**11, development_contexts=1)},
        "data.fresh[2].tokens: the study": {"data.fresh": [sampled(2**24, id=id) for id in "abc"]},
        "repairs: 200,200 candidates are over the limit of 10,000": bases(200) | {"repairs": epochs},
        "bases: 20,000 candidates": bases(20_000),
    }
    cases = [(call, small(it), why) for why, it in refusals.items() for call in ("validate", "plan", "run")]
    cases += [
        ("validate", small(bases(10) | {"repairs": [epochs[0] | {"epochs": 998}]}), "accepted"),
        ("validate", small({"data.fresh": sampled(2**25)}), "accepted"),
        ("plan", small(bases(3000) | {"target.blocks": "all"}), "the study is over the limit of 50,000 steps"),
    ]
    given = json.dumps([str(store.path), [case[:2] for case in cases]])
    lines = subprocess.check_output([sys.executable, "-c", REFUSE], input=given, text=True).splitlines()
    assert [line[: len(why)] for line, (*_, why) in zip(lines, cases, strict=True)] == [why for *_, why in cases]
    assert not store.exists()
