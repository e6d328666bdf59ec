"""The quantization study. Its torch-dependent steps are in `operations`."""
