"""Defines the options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

PATH = click.Path(path_type=Path)
public_option = click.option("--public", is_flag=True, help="Leave private objects out. Their hashes stay.")
prefix_option = click.option("--prefix", help="Put the refs under this name, beside those that the receiver has.")
scan_option = click.option(
    "--no-scan", "scan", flag_value=False, default=True, help="With --public, skip the leak scanners."
)


def anchor_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `--expect` and `--trusted-key` to a command, which is then passed `expect` and `trusted_keys`."""
    expect = click.option(
        "--expect", multiple=True, metavar="ID", help="The id of the target, or of a record that it links to."
    )
    key = click.option(
        "--trusted-key", "trusted_keys", multiple=True, metavar="KEY", help="Require a signature by this key."
    )
    return expect(key(command))
