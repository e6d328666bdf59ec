"""The subcommands that write, check and run specs."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import eve_runner
from eve_runner import terminal
from eve_runner.cli.options import (
    PATH,
    cluster_option,
    plugin_option,
    replication_option,
    show,
    spec_argument,
    workers_option,
)
from eve_store import emit, json_option, store_option

if TYPE_CHECKING:
    from eve_store import Store


@click.command()
@click.argument("name", required=False)
@click.option("-o", "--output", type=PATH, help="Where to write it. Default: NAME.toml.")
@json_option
def example(name: str | None, output: Path | None, as_json: bool) -> None:
    """Write out a spec that ships with Eve, or list them.

    Example: eve example demo
    """
    if name is None:
        listed = eve_runner.examples()
        emit(
            {"examples": listed},
            as_json,
            lambda: terminal.table(("name", ""), [(it.name, it.description) for it in listed]),
        )
    else:
        path = eve_runner.write_example(name, output)
        emit({"name": name, "path": path}, as_json, lambda: f"wrote {path}")


@click.command()
@spec_argument
@plugin_option
@json_option
def validate(spec: Path, as_json: bool) -> None:
    """Check a spec, and list the defaults that it takes.

    Example: eve validate demo.toml
    """
    show(eve_runner.validate(spec), as_json)


@click.command()
@spec_argument
@replication_option
@store_option
@plugin_option
@json_option
def plan(spec: Path, replication: str | None, store: Store, as_json: bool) -> None:
    """List a spec's steps, which are cached, and the disk and memory needed.

    Example: eve plan demo.toml
    """
    show(eve_runner.plan(spec, store=store, replication=replication), as_json)


@click.command()
@click.option("--model", required=True, help="A Hub id, a model's folder or a tokenizer.json.")
@click.option("--text", help="A prompt, as an experiment reads it.")
@click.option("--match-span", help="With --text: show the tokens that touch this part of it.")
@click.option("--data", type=PATH, help="A corpus, as a study reads it.")
@click.option("--start", type=click.IntRange(0), help="With --data: the first token. Default: 0.")
@click.option("--tokens", type=click.IntRange(1), help="With --data: how many. Default: all.")
@click.option("--column", help="With --data: the column that holds the text. Default: text.")
@json_option
def tokenize(
    model: str, text: str | None, match_span: str | None, data: Path | None, as_json: bool, **window: Any
) -> None:
    """Show a prompt's tokens, or the count and hash of a corpus's.

    Example: eve tokenize --model openai-community/gpt2 --text "The cat sat" --match-span cat
    """
    given = {name: value for name, value in window.items() if value is not None}
    if data is not None and text is None and match_span is None:
        show(eve_runner.tokenize_data(model, data, **given), as_json)
    elif text is not None and data is None and not given:
        show(eve_runner.tokenize_text(model, text, match_span=match_span), as_json)
    else:
        raise click.UsageError("give either --text [--match-span] or --data [--start --tokens --column]")


@click.command("try")
@spec_argument
@workers_option
@cluster_option
@store_option
@plugin_option
@json_option
def try_study(spec: Path, store: Store, as_json: bool, **options: Any) -> None:
    """Fit and select a study's candidates, with no journal and no fresh data.

    Example: eve try demo.toml
    """
    show(eve_runner.try_study(spec, store=store, progress=True, **options), as_json)


@click.command()
@spec_argument
@replication_option
@click.option("--resume", is_flag=True, help="Carry on with a stage that started and has no result.")
@click.option("--until", metavar="STAGE", help="Stop a study after this stage, such as freeze. A later run carries on.")
@click.option("--freeze-id", metavar="ID", help="Evaluate a study only if this is its freeze id.")
@workers_option
@cluster_option
@store_option
@plugin_option
@json_option
def run(spec: Path, store: Store, as_json: bool, **options: Any) -> None:
    """Run a study, an experiment or a plugin's kind of run into the store.

    Example: eve run demo.toml
    """
    show(eve_runner.run(spec, store=store, progress=True, **options), as_json)


COMMANDS = [example, validate, plan, tokenize, try_study, run]
