"""Runs a frozen linear layer on prepacked weights, as fast as the processor allows."""

from __future__ import annotations

from functools import cache, cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from eve_runner.hardware.environment import has_onednn

PACKED_FOR_ROWS = 1024  # one layout for every batch size, so that a row's bits do not depend on its batch
LANES = 8
BULK_ROWS = 384  # from here up, without AVX-512, torch's own matmul is quicker than the prepacked one


class Epilogue(NamedTuple):
    """An activation that oneDNN applies before a matmul's result leaves the registers."""

    name: str = "none"
    algorithm: str = ""


PLAIN = Epilogue()


class PackedLinear:
    """Computes x W^T + b for a weight [out, in] that does not change. Other layouts of it are made on first use."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.weight = weight
        self.bias = bias
        self._doubled: dict[int, bool] = {}

    def forward(self, inputs: Tensor, epilogue: Epilogue = PLAIN) -> Tensor:
        """Apply the layer, with the same bits for a row in any batch under oneDNN. An epilogue needs that, and FP32."""
        if not (has_onednn() and inputs.is_cpu and inputs.dtype == torch.float32):
            return functional.linear(inputs, self.weight, self.bias)
        if epilogue != PLAIN and inputs.numel() > inputs.shape[-1] and not has_quick_epilogues():
            return activate(self.forward(inputs), epilogue)
        return self._multiply(inputs, epilogue)

    def bulk(self, inputs: Tensor, epilogue: Epilogue = PLAIN) -> Tensor:
        """Apply the layer by the quickest kernel, for a caller with fixed batches: a row's bits may depend on them."""
        if has_quick_epilogues() or inputs.numel() < BULK_ROWS * inputs.shape[-1]:
            return self.forward(inputs, epilogue)
        outputs = functional.linear(inputs, self.weight, self.bias)
        return outputs if epilogue == PLAIN else activate(outputs, epilogue)

    def _multiply(self, inputs: Tensor, epilogue: Epilogue) -> Tensor:
        if inputs.numel() == inputs.shape[-1] and self._lone_rows_differ(torch.get_num_threads()):
            return self._kernel(inputs.reshape(1, -1).repeat(2, 1), epilogue)[0].view(*inputs.shape[:-1], -1)
        return self._kernel(inputs, epilogue)

    def _lone_rows_differ(self, threads: int) -> bool:
        """On some processors a lone row takes a matrix-vector kernel, which sums in another order than a batch's."""
        if threads not in self._doubled:
            rows = torch.rand(2, self.weight.shape[1], generator=torch.Generator().manual_seed(0)) - 0.5
            alone = torch.cat([self._kernel(row, PLAIN) for row in rows.split(1)])
            self._doubled[threads] = not torch.equal(alone, self._kernel(rows, PLAIN))
        return self._doubled[threads]

    def _kernel(self, inputs: Tensor, epilogue: Epilogue) -> Tensor:
        kernel = torch.ops.mkldnn._linear_pointwise.default
        outputs: Tensor = kernel(inputs, self._packed, self.bias, epilogue.name, [], epilogue.algorithm)
        return outputs

    def backward(self, outputs: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """Compute y W, multiplied in `dtype`."""
        if dtype != torch.float32:
            return (outputs.to(dtype) @ self._bfloat16).float()
        return self._transpose.bulk(outputs)

    def differentiable(self, inputs: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """Apply the layer under autograd.

        Only the backward pass is in `dtype`. Rounding the forward one moves a one-bit model's gradient by half.
        """
        outputs: Tensor = _FrozenLinear.apply(inputs, self, dtype)  # type: ignore[no-untyped-call]
        return outputs

    @cached_property
    def _packed(self) -> Tensor:
        packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(self.weight.contiguous(), PACKED_FOR_ROWS)
        return packed

    @cached_property
    def _bfloat16(self) -> Tensor:
        return self.weight.bfloat16().contiguous()

    @cached_property
    def _transpose(self) -> PackedLinear:
        return PackedLinear(self.weight.T)


def activate(inputs: Tensor, epilogue: Epilogue) -> Tensor:
    """Apply an epilogue alone, with the bits that it has when fused, since a matmul with the identity is exact.

    Torch's own functions differ from it, and round the end of each thread's share in another way than the rest.
    """
    if spare := -inputs.numel() % LANES:
        return activate(functional.pad(inputs.flatten(), (0, spare)), epilogue)[:-spare].view(inputs.shape)
    return _identity()._multiply(inputs.reshape(-1, LANES), epilogue).view(inputs.shape)


@cache
def has_quick_epilogues() -> bool:
    """With AVX2's sixteen registers an epilogue slows its matmul by a third, far more than a second pass costs."""
    return bool(torch.backends.cpu.get_cpu_capability() == "AVX512")


@cache
def _identity() -> PackedLinear:
    return PackedLinear(torch.eye(LANES))


class _FrozenLinear(torch.autograd.Function):
    """The weight takes no gradient, so nothing of the input is kept for the backward pass."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, linear: PackedLinear, dtype: torch.dtype) -> Tensor:
        context.linear, context.dtype = linear, dtype
        return linear.bulk(inputs).detach()  # not a view, so the model may change it in place

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.linear.backward(gradient, context.dtype), None, None
