"""The factor of a second moment that error feedback runs on."""

import numpy as np

from eve_plugins import Array, PluginError


def damped(moment: Array, damping: float) -> Array:
    """The moment scaled to a mean diagonal of one, plus `damping` on the diagonal, in FP64.

    Any positive damping makes a singular moment definite, so dead or repeated inputs need no case of their own.
    """
    curvature = moment.astype(np.float64)
    curvature /= curvature.diagonal().mean() or 1.0
    curvature[np.diag_indices_from(curvature)] += damping
    return curvature


def inverse_factor(curvature: Array) -> Array:
    """The upper triangular U with U^T U = curvature^-1, in FP32."""
    from scipy.linalg import lapack  # slow to import, and decoding never needs it

    # Reversing both axes turns the lower Cholesky factor into R with R R^T = curvature, and U is R^-1.
    lower, failed = lapack.dpotrf(curvature[::-1, ::-1], lower=True)
    if failed:
        raise PluginError("the second moment is not positive definite at this `damping`; raise it")
    inverse, _ = lapack.dtrtri(lower, lower=True, overwrite_c=True)
    return np.ascontiguousarray(inverse[::-1, ::-1], np.float32)
