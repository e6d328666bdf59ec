"""Solves one projection's rate-distortion problem: the least tr(G E H E^T) + price^2 * bits, for its error E.

With G = A a^2 A^T and H = B b^2 B^T, where A and B are upper triangular with ones on the diagonal, that loss is the
sum of (a_i b_j (A^T E B)_ij)^2. Feeding errors forward through A and B makes each term one cell's own rounding error,
and a step of price / (a_i b_j) makes all the terms cost alike, which is the waterfilling solution.

H is the Hessian and G the sensitivity. The squared price is the Lagrange multiplier of the rate. Prices are given as
their base-2 logarithms.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from eve_plugins import Array, Statistics
from eve_plugins.quantizers.entropy import trellis
from eve_plugins.quantizers.entropy.frame import QuantizedWeight, column_steps, nearest_rungs
from eve_plugins.quantizers.hessian import factorize
from eve_plugins.wire import to_half

PRICES = np.arange(-100, 60, 0.25)
ROUNDING_NOISE = 0.3  # the variance of a cell's error, in squared steps
NOISE_FLOOR = 0.235  # a cell of variance v, in squared steps, takes about log2(1 + v / NOISE_FLOOR) / 2 bits
ROW_BITS, COLUMN_BITS, TABLE_BYTES = 21, 10, 40
RATE_WEIGHT = 0.25  # squared steps for a bit: half the textbook value, whose pull towards zero errs in one direction
TAIL = 12  # degrees of freedom of the Student distribution that prices a level while it is being chosen
FINEST, COARSEST = -18, 6  # steps, as powers of two of the largest weight
SAMPLE = 128


class PriceRange(NamedTuple):
    start: float
    stop: float


def bytes_at(rate_curve: Array, price: float) -> float:
    return float(np.interp(price, PRICES, rate_curve))


def price_of(rate_curve: Array, size: float) -> float:
    return float(np.interp(-size, -rate_curve, PRICES))


class RateDistortionProblem:
    def __init__(self, weight: Array, statistics: Statistics, damping: float, sensitivity_damping: float) -> None:
        drifts = "student_moment" in statistics
        self._hessian = statistics["student_moment" if drifts else "second_moment"]
        self._columns = factorize(self._hessian, damping, "damping")
        self._rows = factorize(statistics["sensitivity"], sensitivity_damping, "sensitivity_damping")
        self._target = weight + self._regress(statistics["cross_moment"]) / (1 + damping) if drifts else weight
        self._size = self._rows.size + self._columns.size
        whitened = np.abs(self._target) * self._rows.pivots[:, None] * self._columns.pivots
        largest = float(whitened.max()) or 1.0
        self._peak = float(np.log2(largest)) + self._size
        self._variances = _rank_one(np.square(whitened / largest))
        self.prices = PriceRange(self._peak + FINEST, self._peak + COARSEST)

    def rate_curve(self) -> Array:
        """Estimate how many bytes the frame takes at each of PRICES."""
        rows, columns = self._target.shape
        shares = (np.arange(SAMPLE) + 0.5) / SAMPLE
        cells = np.add.outer(*(np.log2(np.quantile(it, shares)) for it in self._variances))
        counts, edges = np.histogram(cells, SAMPLE)
        relative = np.maximum(PRICES, self.prices.start) - self._peak
        ratios = (edges[:-1] + edges[1:]) / 2 - 2 * relative[:, None] - np.log2(NOISE_FLOOR)
        bits = np.logaddexp2(0, ratios) @ counts / (2 * cells.size)
        rate_curve: Array = (bits * rows * columns + ROW_BITS * rows + COLUMN_BITS * columns) / 8 + TABLE_BYTES
        return rate_curve

    def solve(self, price: float) -> QuantizedWeight:
        # Steps are rounded to what the frame holds before any level is chosen. The columns' carry the magnitude,
        # so that the rows' stay near one, in the middle of FP16's range.
        centre = np.exp(np.log(self._rows.pivots).mean())
        rungs = nearest_rungs(price - self._size - np.log2(centre * self._columns.pivots.astype(np.float64)))
        columns = column_steps(rungs)
        exact = 2.0 ** (price - self._size) / (centre * self._columns.pivots.astype(np.float64))
        rows = to_half(centre / self._rows.pivots * np.exp(np.log(exact / columns).mean())).astype(np.float32)

        target = self._target / rows[:, None] / columns
        left = None if self._rows.unit is None else self._rows.unit * rows[:, None] / rows
        right = self._columns.unit * columns[:, None] / columns
        row_classes, column_classes, variances = _classes(target, left, right)
        levels = trellis.search(target, left, right, row_classes, column_classes, _penalties(variances))
        quantized = QuantizedWeight(rows, rungs, row_classes, column_classes, levels)
        return quantized._replace(row_steps=rows * self._gains(quantized.weight()))

    def _regress(self, cross: Array) -> Array:
        """Return cross @ H^-1, the change of weight that undoes most of the drift."""
        unit, pivots, size = self._columns
        half = solve_triangular(unit, cross.T * np.float32(4.0**-size), unit_diagonal=True, check_finite=False)
        half /= np.square(pivots)[:, None]
        change: Array = solve_triangular(unit, half, trans="T", unit_diagonal=True, check_finite=False).T
        return change

    def _gains(self, weight: Array) -> Array:
        """Return the gain that restores each output's energy. Coarse levels lose some, and every row errs one way."""
        wanted, got = (np.einsum("oi,oi->o", it @ self._hessian, it) for it in (self._target, weight))
        gains: Array = np.sqrt(np.divide(wanted, got, out=np.ones_like(got), where=got > 0).clip(0.5, 2))
        return gains


def _rank_one(squares: Array) -> tuple[Array, Array]:
    """Fit positive factors whose outer product is the likeliest variance of each cell."""
    squares = squares + np.float32(1e-6 * squares.mean() or 1e-12)
    rows = squares.mean(axis=1)
    columns = (1 / rows) @ squares / len(rows)
    return squares @ (1 / columns) / len(columns), columns


def _classes(target: Array, left: Array | None, right: Array) -> tuple[Array, Array, Array]:
    """Return classes of the rows and the columns and, for each sum of the two, the variance of its cells."""
    squares = np.square(target) + np.float32(1e-3)
    own = np.outer(*_rank_one(squares))
    noise = own * ROUNDING_NOISE / (own + ROUNDING_NOISE)
    down, across = noise.mean(axis=1), noise.mean(axis=0) / noise.mean()
    reaching = down if left is None else down @ np.square(left)
    squares += np.maximum(np.outer(reaching, across @ np.square(right)) - np.outer(down, across), 0)
    # Each class pays for its table, so a small matrix has fewer.
    per_octave = 2.0 if target.size >= 2**18 else 1.0 if target.size >= 2**14 else 0.25
    rows, columns = (np.log2(it) * per_octave for it in _rank_one(squares))
    row_classes, column_classes = (np.rint(it - it.min()).clip(0, 127).astype(np.uint8) for it in (rows, columns))
    sums = np.arange(int(row_classes.max()) + int(column_classes.max()) + 1)
    return row_classes, column_classes, np.exp2((sums + rows.min() + columns.min()) / per_octave)


def _penalties(variances: Array) -> Array:
    """Return the bits of a level, among those of its parity, as a squared error: [classes, magnitudes]."""
    magnitudes = np.arange(trellis.PRICED)
    odds = (1 + magnitudes**2 / (TAIL * variances[:, None])) ** (-(TAIL + 1) / 2)
    odds[:, 0::2] /= 2 * odds[:, 0::2].sum(axis=1, keepdims=True) - odds[:, :1]
    odds[:, 1::2] /= 2 * odds[:, 1::2].sum(axis=1, keepdims=True)
    penalties: Array = (-RATE_WEIGHT * np.log2(odds)).astype(np.float32)
    return penalties
