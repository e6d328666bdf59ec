"""An export format: the candidate's decoded weights in one numpy archive."""

import numpy as np

from eve_plugins import ExportFormat, Options, hookimpl


class NpzOptions(Options, frozen=True):
    compress: bool = False


class Npz(ExportFormat):
    name = "npz"
    options = NpzOptions

    def write(self, candidate, folder, options):
        arrays = {}
        for projection, (weight, bias) in candidate.weights().items():
            arrays[f"{projection}.weight"] = weight
            if bias is not None:
                arrays[f"{projection}.added_bias"] = bias
        (np.savez_compressed if options.compress else np.savez)(folder / "weights.npz", **arrays)


@hookimpl
def eve_export_formats():
    return [Npz()]
