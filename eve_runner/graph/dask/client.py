"""The coordinating side: starting or joining a cluster, and handing it tasks."""

from __future__ import annotations

import logging
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import UNSET
from msgspec.structs import replace

from eve_plugins import installed, local
from eve_plugins.files import pins_in
from eve_runner.errors import EveError
from eve_runner.graph.dask import worker
from eve_runner.graph.task import Task
from eve_runner.graph.workspace import Workspace
from eve_store import Link, Transaction

if TYPE_CHECKING:
    from distributed import Client

LOCAL_SETTINGS = {
    # In place of Dask's own, which hold each worker to one thread. Idle threads must not spin against other workers.
    "distributed.nanny.pre-spawn-environ": {"OMP_WAIT_POLICY": "PASSIVE"},
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


class Workers:
    """Hands tasks to `count` local processes, or the cluster at `address`. Neither is touched before the first."""

    def __init__(self, count: int | None, address: str | None, cleanup: ExitStack) -> None:
        self._count, self._address, self._cleanup = count, address, cleanup
        self._running: dict[Any, Task] = {}
        self._files: dict[tuple[Path, str], Link] = {}

    def admit(self, workspace: Workspace, tasks: Sequence[Task]) -> None:
        """Refuse, by name, any worker that would not compute what this process would."""
        objections = self._client.run(worker.objection, *self._store(workspace, tasks))
        names = self._client.scheduler_info(n_workers=-1)["workers"]
        for address, reason in objections.items():
            if reason:
                raise worker.refusal(names.get(address, {}).get("name"), address, reason)

    def submit(self, workspace: Workspace, tasks: Sequence[Task]) -> None:
        if not tasks:
            return
        store, assignment, links = self._store(workspace, tasks)
        for task, link in zip(tasks, links, strict=True):
            future = self._client.submit(worker.take, store, assignment, link, pure=False)
            self._running[future] = task
            self._completions.add(future)

    def next_done(self) -> tuple[Task, Link, float]:
        """Waits for a task to be carried out. One whose worker died has been given to another meanwhile."""
        from distributed import KilledWorker

        future = next(self._completions)
        task = self._running.pop(future)
        try:
            output, seconds = future.result()
        except KilledWorker:
            raise EveError(f"every worker that took the step {task.name} died; it may need more memory") from None
        except CancelledError as error:
            raise EveError(f"the cluster gave up the step {task.name}: {error}") from None
        return task, output, seconds

    def _store(self, workspace: Workspace, tasks: Sequence[Task]) -> tuple[str, Link, list[Link]]:
        plugins = [str(file) for file in local.listed() if str(file) not in installed().broken]
        assigned = worker.Assignment(None, "", None, plugins)
        if workspace.has_model:
            pinned = workspace.pinned
            assigned = worker.Assignment(pinned.pin, str(pinned.path.absolute()), pinned.gguf, plugins)
        with workspace.store.transaction() as tx:
            assignment = tx.put_record(assigned)
            sent = [replace(task, files=self._put_files(tx, workspace.store.path, task) or UNSET) for task in tasks]
            return str(workspace.store.path), assignment, [tx.put_record(task) for task in sent]

    def _put_files(self, tx: Transaction, store: Path, task: Task) -> dict[str, Link]:
        """Stores the very bytes that were hashed, so a worker needs no path and no file can change."""
        pins = pins_in(task.recipe.parameters)
        for pin in pins:
            if (store, pin.sha256) not in self._files:
                self._files[store, pin.sha256] = tx.put_bytes(pin.read_bytes()).as_private()
        return {pin.sha256: self._files[store, pin.sha256] for pin in pins}

    @cached_property
    def _completions(self) -> Any:
        from distributed import as_completed

        return as_completed(loop=self._client.loop)

    @cached_property
    def _client(self) -> Client:
        try:
            import dask
            from distributed import Client, LocalCluster
        except ImportError:
            raise EveError("workers need Dask: install Eve with its `dask` extra") from None
        target: Any = self._address
        if target is None:
            self._cleanup.callback(_restore_environment, dict(os.environ))  # Dask sets its workers' in this process
            self._cleanup.enter_context(dask.config.set(LOCAL_SETTINGS))
            with _deaf_to_interrupts():
                target = self._cleanup.enter_context(
                    LocalCluster(
                        n_workers=self._count,
                        threads_per_worker=1,
                        memory_limit=0,  # a worker's memory is its model, which Dask could not spill
                        host="127.0.0.1",
                        security=True,  # throw-away TLS keys: whoever can talk to a scheduler can run code as its owner
                        dashboard_address=None,
                        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                        silence_logs=logging.CRITICAL,
                    )
                )
        try:
            client: Client = self._cleanup.enter_context(Client(target, set_as_default=False))
        except (OSError, ValueError) as error:
            raise EveError(f"the cluster at {self._address} cannot be reached: {error}") from None
        return client


@contextmanager
def open_workers(count: int | None, address: str | None) -> Iterator[Workers | None]:
    """Gives the workers, or None for a run in this process if neither `count` nor `address` is given."""
    if count is not None and (address is not None or count < 1):
        raise EveError("give either --workers, of one or more, or --cluster")
    with ExitStack() as cleanup:
        yield None if count is None and address is None else Workers(count, address, cleanup)


@contextmanager
def _deaf_to_interrupts() -> Iterator[None]:
    """Makes workers that start meanwhile ignore the terminal's Ctrl-C, since this process stops them."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        yield


def _restore_environment(original: dict[str, str]) -> None:
    for name in os.environ.keys() - original.keys():
        del os.environ[name]
    os.environ.update(original)
