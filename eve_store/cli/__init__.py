"""Defines the `eve-store` command. Each subcommand parses, makes one call of the Python API, and prints."""

import gc
import os
import sys

import click

from eve_store.cli import browse, sharing, transfer, trust, upkeep
from eve_store.command import Commands


@click.group(
    cls=Commands, commands=[one for group in (transfer, sharing, browse, trust, upkeep) for one in group.COMMANDS]
)
@click.version_option(package_name="eve")
def main() -> None:
    """Keep files, tensors and records by their hashes, under names that never move.

    \b
    Example:
      eve-store add checkpoints --ref models/first
      eve-store verify first
      eve-store pack first -o first.evepack

    Exit status: 0 done, 1 error or refusal, 2 usage, 3 failed verification.
    """
    if sys.stderr and sys.stderr.isatty():
        from eve_store.progress import showing_progress

        click.get_current_context().with_resource(showing_progress())


def run() -> None:
    """Run `main` as a process of its own."""
    # A command makes many small objects and few cycles, so the collector's usual pace only costs time.
    gc.set_threshold(200_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy only moves bytes here, and idle BLAS threads spin.
    try:
        main()
    finally:
        gc.freeze()  # spares the last collection, at exit
