"""The `eve` command. It only parses and prints; `eve_runner` has a call for each subcommand."""

import gc
import os

import click

from eve_plugins.errors import PluginError
from eve_runner.cli import plugins, publishing, runs, specs
from eve_runner.errors import EveError
from eve_store import Commands


@click.group(
    cls=Commands,
    errors=(EveError, PluginError),
    commands=[*specs.COMMANDS, *runs.COMMANDS, *publishing.COMMANDS, *plugins.COMMANDS],
)
@click.version_option(package_name="eve")
def main() -> None:
    """Run quantization studies and activation experiments that a stranger can check.

    \b
    Example:
      eve example demo
      eve run demo.toml
      eve-store verify runs/demo/original

    Exit status: 0 done, 1 error or refusal, 2 usage, 3 failed verification, audit or reproduction.
    """


def run() -> None:
    """`main`, as a process of its own.

    Importing torch and transformers makes most of a million objects that never die, and each full collection walks
    them all. Young objects are collected as usual, so a short-lived cycle still gives its tensors back at once.
    """
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or numpy's idle threads spin against torch's
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 20 * old)
    try:
        main(prog_name="eve")
    finally:
        gc.freeze()  # spares the collections at exit, and nothing else: handlers still run, and files are flushed
