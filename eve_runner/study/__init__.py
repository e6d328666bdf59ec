"""The quantization study: bases, repairs, a selection on development data, an audit, and one evaluation."""
