"""The audit of every envelope, in a fresh process: whatever a plugin left in memory is not there to help it."""

import pickle
import subprocess
import sys

import msgspec

from eve_plugins import PluginError
from eve_runner.eeb1.envelope import States
from eve_runner.errors import EveError
from eve_runner.graph.step import Job
from eve_runner.study.records.candidates import pieces
from eve_runner.study.records.findings import DECODES
from eve_runner.study.records.stored import Envelope, Measured
from eve_runner.study.steps.parameters import ReplicationParameters


def decode(job: Job, _: ReplicationParameters) -> Measured:
    command = [sys.executable, "-P", "-m", __name__]
    child = subprocess.run(command, input=pickle.dumps((job.store, dict(job.inputs))), capture_output=True)
    if child.returncode:
        raise EveError(f"the audit's process failed: {child.stderr.decode(errors='replace').strip()[-2000:]}")
    states = msgspec.json.decode(child.stdout.splitlines()[-1], type=dict[str, str | None])
    return Measured({DECODES: {name: [float(states[name] != job.load(name, Envelope).state)] for name in job.inputs}})


def _main() -> None:
    (store, envelopes), states = pickle.load(sys.stdin.buffer), States()
    found: dict[str, str | None] = {}
    for name, link in envelopes.items():
        try:
            found[name] = states.of(pieces(store, link))
        except (PluginError, LookupError, AttributeError, TypeError, ValueError):  # it reached for what is not there
            found[name] = None
    print("\n" + msgspec.json.encode(found).decode())  # on the last line, whatever a plugin printed


if __name__ == "__main__":
    _main()
