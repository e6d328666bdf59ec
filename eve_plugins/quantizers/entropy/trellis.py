"""Chooses trellis-coded levels: a state machine decides whether the next level is even or odd.

Each level then costs a bit less than its step suggests, and a Viterbi search for the best path wins back most of the
error that this gives up. Cells are visited tile by tile, down each column of tiles, and within a tile along its
antidiagonals, whose cells feed no error to one another and can therefore be chosen together.
"""

import numpy as np
from numba import njit

from eve_plugins import Array

TILE = 256
STATES = 32
PARITY_CHECKS = (0o45, 0o10)  # Ungerboeck's 32-state code for amplitude modulation
PRICED = 256  # magnitudes with a penalty of their own


def transitions() -> Array:
    """Return the next state for each [state, level mod 4]. Only levels of the state's own parity occur."""
    states, residues = np.arange(STATES)[:, None], np.arange(4)
    following: Array = (
        (states >> 1) ^ (states & 1) * (PARITY_CHECKS[0] >> 1) ^ (residues >> 1) * (PARITY_CHECKS[1] >> 1)
    )
    return following


def scan_order(rows: int, columns: int) -> Array:
    """Return the flat index of each cell, in the order of the path."""
    parts, inner = [], {}
    for left in range(0, columns, TILE):
        for top in range(0, rows, TILE):
            shape = (min(TILE, rows - top), min(TILE, columns - left))
            if shape not in inner:
                down, across = np.indices(shape, np.int32).reshape(2, -1)
                inner[shape] = (down * columns + across)[np.argsort((down + across).astype(np.int16), kind="stable")]
            parts.append(inner[shape] + (top * columns + left))
    return np.concatenate(parts)


def search(
    target: Array, left: Array | None, right: Array, row_classes: Array, column_classes: Array, penalties: Array
) -> Array:
    """Find levels L on a path, with a small |left^T (target - L) right|^2 plus penalties[class, |L|].

    A `left` of None is the identity.
    """
    rows, columns = target.shape
    following = transitions()
    branches = [(state, residue) for state in range(STATES) for residue in (state & 1, state & 1 | 2)]
    arrivals = np.array(sorted(branches, key=lambda branch: following[branch]), np.uint32).reshape(STATES, 2, 2)
    levels, errors = np.empty(target.shape, np.int32), np.empty(target.shape, np.float32)
    state, packed = 0, np.ascontiguousarray
    for first in range(0, columns, TILE):
        across = slice(first, first + TILE)
        fed = errors[:, :first] @ right[:first, across]  # becomes (errors @ right)[:, across], tile by tile
        near_right = packed(right[across, across].T)
        for top in range(0, rows, TILE):
            down = slice(top, top + TILE)
            height = len(fed[down])
            state, levels[down, across], errors[down, across] = _search_tile(
                packed(target[down, across]),
                np.zeros_like(fed[down]) if left is None else left[:top, down].T @ fed[:top],
                fed[down],
                np.eye(height, dtype=np.float32) if left is None else packed(left[down, down].T),
                near_right,
                row_classes[down, None] + column_classes[across],
                penalties,
                arrivals,
                state,
            )
    return levels


@njit(cache=True, fastmath=True, nogil=True)
def _search_tile(
    target: Array,
    from_above: Array,
    fed: Array,
    left: Array,
    right: Array,
    classes: Array,
    penalties: Array,
    arrivals: Array,
    state: int,
) -> tuple[int, Array, Array]:
    """Run the Viterbi search over one tile, and return the last state, the levels and their errors.

    `left` and `right` are transposed here, so that every sum runs along a row. `fed` is completed in place.
    """
    rows, columns = target.shape
    levels, errors = np.empty((rows, columns), np.int32), np.empty((rows, columns), np.float32)
    fed_by_column = np.empty((columns, rows), np.float32)
    choices, taken = np.empty((rows, 4), np.int32), np.empty((rows, STATES), np.uint8)
    costs, paths = np.empty(4, np.float32), np.empty((2, STATES), np.float32)
    for diagonal in range(rows + columns - 1):
        first, last = max(0, diagonal - columns + 1), min(rows, diagonal + 1)
        paths[first & 1] = 1e30
        paths[first & 1, state] = 0
        for i in range(first, last):
            j = diagonal - i
            fed[i, j] += _dot(errors[i], right[j], j)
            wanted = target[i, j] + from_above[i, j] + fed[i, j] + _dot(left[i], fed_by_column[j], i)
            floor, penalty = int(np.floor(wanted)), penalties[classes[i, j]]
            for below in range(floor - 3, floor + 1):
                gap = wanted - np.float32(below)
                lower = gap * gap + penalty[min(abs(below), PRICED - 1)]
                gap -= np.float32(4)
                upper = gap * gap + penalty[min(abs(below + 4), PRICED - 1)]
                costs[below & 3], choices[i, below & 3] = min(lower, upper), below + 4 * (upper < lower)
            before, after = paths[i & 1], paths[1 - (i & 1)]
            for to in range(STATES):
                one = before[arrivals[to, 0, 0]] + costs[arrivals[to, 0, 1]]
                other = before[arrivals[to, 1, 0]] + costs[arrivals[to, 1, 1]]
                after[to], taken[i, to] = min(one, other), other < one
        at = state = int(np.argmin(paths[last & 1]))
        for i in range(last - 1, first - 1, -1):
            j, branch = diagonal - i, arrivals[at, taken[i, at]]
            at, levels[i, j] = int(branch[0]), choices[i, branch[1]]
            errors[i, j] = target[i, j] - np.float32(levels[i, j])
            fed[i, j] += errors[i, j]
            fed_by_column[j, i] = fed[i, j]
    return state, levels, errors


@njit(cache=True, fastmath=True, inline="always")
def _dot(one: Array, other: Array, count: int) -> np.float32:
    total = np.float32(0)
    for index in range(count):
        total += one[index] * other[index]
    return total


@njit(cache=True, nogil=True)
def follow(classes: Array, queued: Array, bounds: Array, following: Array) -> Array:
    """Return the levels in the order of the path, each taken from the queue of its class and of the state's parity.

    Queue q is `queued[bounds[q]:bounds[q + 1]]`. The result is cut short where one runs out.
    """
    levels, heads, state = np.empty(len(classes), np.int32), bounds[:-1].copy(), 0
    for index in range(len(classes)):
        queue = 2 * np.int64(classes[index]) + (state & 1)
        if heads[queue] == bounds[queue + 1]:
            return levels[:index]
        levels[index] = queued[heads[queue]]
        heads[queue] += 1
        state = following[state, levels[index] & 3]
    return levels
