"""Factorizes the Hessian, a projection's `second_moment`, for GPTQ's error feedback."""

from typing import NamedTuple

import numpy as np

from eve_plugins import Array, PluginError


class HessianFactor(NamedTuple):
    """A Cholesky factor, such that matrix = 2^(2 size) * unit @ diag(pivots)^2 @ unit.T"""

    unit: Array | None
    """The upper triangle, with ones on its diagonal. None for a diagonal matrix."""
    pivots: Array
    size: float


def factorize(matrix: Array, damping: float, option: str) -> HessianFactor:
    """Return the Cholesky factor of a damped Hessian.

    Each diagonal entry is raised by `damping` times itself and their median, and all is divided by 1 + `damping`.
    That makes a singular Hessian definite, so dead or repeated inputs need no case of their own.
    """
    from scipy.linalg import lapack  # slow to import, and decoding never needs it

    # The median, since a few inputs of a transformer can be thousands of times the rest, and swamp the mean.
    diagonal = (matrix if matrix.ndim == 1 else matrix.diagonal()).astype(np.float64)
    typical = max(np.median(diagonal), 1e-6 * diagonal.mean(), 1e-20)
    size, raised = float(np.log2(typical)) / 2, diagonal / typical + damping / (1 + damping)
    if matrix.ndim == 1:
        return HessianFactor(None, np.sqrt(raised, dtype=np.float32), size)
    damped = matrix[::-1, ::-1] * np.float32(1 / (typical * (1 + damping)))
    np.fill_diagonal(damped, raised[::-1])
    # Reversing both axes turns the lower Cholesky factor into the upper one that is wanted. LAPACK is handed
    # transposes, which are its own layout, so that nothing is copied across the grain.
    transposed, failed = lapack.spotrf(damped.T, overwrite_a=True)
    if failed or not np.isfinite(transposed.diagonal()).all():
        raise PluginError(f"the statistics are not positive definite at this `{option}`; raise it")
    upper = transposed.T[::-1, ::-1]
    pivots = upper.diagonal().copy()
    return HessianFactor(np.divide(upper, pivots, order="C"), pivots, size)
