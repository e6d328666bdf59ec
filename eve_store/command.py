"""Holds the click plumbing that `eve` and `eve-store` share: finding the store, JSON, logging, errors, exit codes."""

import functools
import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import click

from eve_store.errors import StoreError, VerificationFailed

EXIT_ERROR, EXIT_UNVERIFIED, EXIT_INTERRUPTED = 1, 3, 130
_STORE, _JSON, _VERBOSE = "eve.store", "eve.json", "eve.verbose"
_LOGGERS = ("eve_store", "eve_runner", "eve_plugins")  # Other libraries' debug lines can quote credentials.
_STORE_HELP = "The store. Default: EVE_STORE, else the nearest .eve folder upward."


class Commands(click.Group):
    """Groups subcommands, takes `--store` and `--verbose`, and ends in one clear message on any declared error."""

    def __init__(self, *args: Any, errors: tuple[type[BaseException], ...] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.errors: tuple[type[BaseException], ...] = (StoreError, OSError, *errors)
        self.context_settings.setdefault("help_option_names", ["-h", "--help"])
        self.params.append(click.Option(["--store"], **_store_settings()))
        self.params.append(_verbose_option())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if command := super().get_command(ctx, cmd_name):
            _add_verbose_option(command)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.platform == "win32":
            sys.stdout.reconfigure(errors="backslashreplace")  # A pipe on Windows takes only its code page.
        ctx.meta[_JSON] = "--json" in args  # noted now, so that a usage error is JSON too
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # Python flushes once more on exit, which would fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(EXIT_ERROR)
        except KeyboardInterrupt as error:
            _fail(ctx, error, "interrupted", EXIT_INTERRUPTED)
        except click.ClickException as error:
            if not ctx.meta[_JSON]:
                raise
            _fail(ctx, error, error.format_message(), error.exit_code)
        except self.errors as error:
            _fail(ctx, error, _message(error), EXIT_UNVERIFIED if isinstance(error, VerificationFailed) else EXIT_ERROR)


def store_option(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `--store` to a command, which is then passed `store`, a Store."""

    @functools.wraps(command)
    def with_store(*args: Any, **kwargs: Any) -> Any:
        from eve_store.store.store import Store

        return command(*args, store=Store.find(click.get_current_context().meta.get(_STORE)), **kwargs)

    return click.option("--store", **_store_settings())(with_store)


def json_option(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `--json` to a command, which is then passed `as_json`."""
    return click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")(command)


def emit(value: object, as_json: bool, text: Callable[[], str]) -> None:
    """Print a result as JSON, or else as the text, which is only then computed."""
    if as_json:
        import msgspec

        click.echo(msgspec.json.format(msgspec.json.encode(value, enc_hook=os.fspath)))
    elif rendered := text():
        click.echo(_printable(rendered))


def _store_settings() -> dict[str, Any]:
    def note(ctx: click.Context, _: click.Parameter, value: Path | None) -> None:
        if value is not None:
            ctx.meta[_STORE] = value

    return {"type": click.Path(path_type=Path), "expose_value": False, "callback": note, "help": _STORE_HELP}


def _verbose_option() -> click.Option:
    help = "Log what is being done on standard error."
    return click.Option(["-v", "--verbose"], is_flag=True, expose_value=False, callback=_start_logging, help=help)


def _add_verbose_option(command: click.Command) -> None:
    if all(parameter.name != "verbose" for parameter in command.params):
        command.params.append(_verbose_option())
    for inner in command.commands.values() if isinstance(command, click.Group) else ():
        _add_verbose_option(inner)


def _start_logging(ctx: click.Context, _: click.Parameter, verbose: bool) -> None:
    """Log until the command ends. The module is imported here, since the quickest commands never need it."""
    if not verbose or ctx.meta.get(_VERBOSE):
        return
    ctx.meta[_VERBOSE] = True
    import logging

    class Printable(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return _printable(super().format(record))

    handler = logging.StreamHandler()
    handler.setFormatter(Printable("%(asctime)s %(name)s: %(message)s", "%H:%M:%S"))
    for logger in map(logging.getLogger, _LOGGERS):
        ctx.find_root().call_on_close(functools.partial(logger.setLevel, logger.level))
        ctx.find_root().call_on_close(functools.partial(logger.removeHandler, handler))
        logger.setLevel(logging.DEBUG)
        logger.addHandler(handler)


def _message(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def _printable(text: str) -> str:
    """Escape control characters.

    Names and messages may come from a stranger's pack, and must not drive the terminal.
    """
    controls = {code: f"\\x{code:02x}" for code in (*range(9), *range(11, 32), *range(127, 160))}
    return text.encode(errors="backslashreplace").decode().translate(controls)


def _fail(ctx: click.Context, error: BaseException, message: str, code: int) -> NoReturn:
    message = _printable(message)
    click.echo(f"error: {message}", err=True)
    if ctx.meta[_JSON]:
        emit({"error": message, "type": type(error).__name__}, True, str)
    ctx.exit(code)
