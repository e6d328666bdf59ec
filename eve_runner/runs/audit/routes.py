"""The `[execution]` under which a reader runs someone else's run."""

from collections.abc import Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from eve_runner.hardware.environment import thread_count
from eve_runner.spec.tables import Hardware

H = TypeVar("H", bound=Hardware)


def overridden(recorded: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Applies the reader's changes to a recorded table, and drops the keys that would undo or contradict them."""
    table = {**recorded, **changes}
    if (table["device"], table["dtype"]) != ("cuda", "float32") and "tf32" not in changes:
        table["tf32"] = False
    if "threads" in changes and "stage_threads" not in changes:
        table.pop("stage_threads", None)
    return table


def fitted_here(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """The changes that an audit makes by itself: no GPU where there is none, and no more threads than cores."""
    changes: dict[str, Any] = {}
    if recorded["device"] == "cuda":
        import torch

        changes |= {} if torch.cuda.is_available() else {"device": "cpu"}
    if max([recorded["threads"], *recorded.get("stage_threads", {}).values()]) > thread_count(0):
        changes["threads"] = 0
    return changes


def second_route(own: H, recorded: Hardware) -> H:
    """Picks another way to the same figures. How far it ends from `own` shows what rounding can do to them."""
    if recorded.dtype != own.dtype:
        return replace(own, dtype=recorded.dtype, tf32=False)
    if own.dtype != "float32" or own.tf32:
        return replace(own, dtype="float32", tf32=False)
    if recorded.tf32:  # which only a GPU has; BF16 has its range, and three bits fewer
        return replace(own, dtype="bfloat16")
    return replace(own, mode="planned-fused" if own.mode == "reference" else "reference")
