"""Running the fenced blocks of a page of the manual, in order, in one folder."""

import contextlib
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

from click.testing import CliRunner

import eve_runner.cli
import eve_store.cli

ROOT = Path(__file__).parent.parent
COMMANDS = {"eve": eve_runner.cli.main, "eve-store": eve_store.cli.main}


def blocks(page):
    """(language, text) of each block that is not marked `no-run`. `page` is relative to the repository."""
    return re.findall(r"^```(sh|toml|python)\n(.*?)^```$", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def invoke(line):
    """One `eve` or `eve-store` command, in this process, which saves importing torch for each."""
    program, *arguments = shlex.split(line, comments=True) if isinstance(line, str) else map(str, line)
    return CliRunner().invoke(COMMANDS[program], arguments, catch_exceptions=False)


def run_page(page, folder, swaps=None):
    run_blocks(blocks(page), folder, swaps)


def run_blocks(fenced, folder, swaps=None):
    """A whole spec is saved as `NAME.toml` and run. `swaps` replaces text in blocks and in written specs."""

    def swapped(text):
        for old, new in (swaps or {}).items():
            text = text.replace(old, new)
        return text

    def command(line):
        if line.split()[0] in COMMANDS and " && " in line:
            for part in line.split(" && "):
                command(part)
        elif line.split()[0] in COMMANDS and not re.search(r"[|<>$]", line.partition(" #")[0]):
            outcome = invoke(line)
            assert outcome.exit_code == 0, f"{line}\n{outcome.output}"
        else:
            subprocess.run(["bash", "-euo", "pipefail", "-c", line], check=True)
        for spec in Path().glob("*.toml"):
            spec.write_text(swapped(spec.read_text()))

    names = {"__name__": "__main__"}
    with contextlib.chdir(folder):
        for language, text in fenced:
            text = swapped(text)
            if language == "python":
                exec(text, names)
            elif language == "sh":
                for line in filter(str.strip, text.replace("\\\n", " ").splitlines()):
                    command(line)
            elif "schema" in (table := tomllib.loads(text)):
                path = Path(f"{(table.get('study') or table['experiment'])['name']}.toml")
                path.write_text(text)
                command(f"eve run {path}")
