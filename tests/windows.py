"""Runs `eve-store` with the names removed that Windows lacks, and with Eve taking its routes for Windows."""

import json
import os
import subprocess
import sys

SCRIPT = """
import json, os, sys
import numpy, shutil, subprocess, tempfile  # which have their own ways for Windows
for name in (
    "uname pread pwrite fchmod sysconf sched_getaffinity posix_fadvise posix_fallocate getuid fork link "
    "O_NONBLOCK O_NOFOLLOW O_DIRECTORY"
).split():
    delattr(os, name)
sys.modules.update(dict.fromkeys(["resource", "fcntl", "termios"]))

os.O_BINARY, real_open = 1 << 30, os.open
def binary_open(path, flags, *rest, **keywords):
    if sys._getframe(1).f_globals["__name__"].startswith("eve_"):
        assert flags & os.O_BINARY and not os.path.isdir(path), path
    return real_open(path, flags & ~os.O_BINARY, *rest, **keywords)
os.open = binary_open

import eve_store.system
eve_store.system.WINDOWS = True
from click.testing import CliRunner
from eve_store.cli import main
results = [CliRunner().invoke(main, [*line, "--json"], catch_exceptions=False) for line in json.loads(sys.argv[1])]
print(json.dumps([(it.exit_code, json.loads(it.stdout)) for it in results]))
"""


def eve_store(folder, *commands):
    """The exit status and JSON document of each command."""
    lines = json.dumps([list(map(str, command)) for command in commands])
    environment = os.environ | {"EVE_STORE": str(folder / "reviewer")}
    done = subprocess.run([sys.executable, "-c", SCRIPT, lines], cwd=folder, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)
