"""Multiplying by a frozen matrix as fast as the processor allows."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from eve_runner.graph.environment import has_onednn

PACKED_FOR_ROWS = 1024  # one layout for every batch size, so that a row's bits do not depend on its batch


class Epilogue(NamedTuple):
    """An activation that oneDNN applies before a product's result leaves the registers."""

    name: str = "none"
    algorithm: str = ""


PLAIN = Epilogue()


class Product:
    """x -> x W^T + b, for a weight [out, in] that does not change. Other layouts of it are made on first use."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.weight = weight
        self.bias = bias

    def forward(self, inputs: Tensor, dtype: torch.dtype = torch.float32, epilogue: Epilogue = PLAIN) -> Tensor:
        """FP32 in and out. `dtype` is the precision of the multiplication; an epilogue needs FP32 and oneDNN."""
        if dtype != torch.float32:
            outputs = functional.linear(inputs.to(dtype), self._bfloat16).float()
            return outputs if self.bias is None else outputs.add_(self.bias)
        if not has_onednn():
            return functional.linear(inputs, self.weight, self.bias)
        rows = inputs.reshape(-1, inputs.shape[-1])
        count = len(rows)
        if count == 1:  # a lone row would take a matrix-vector kernel, whose bits differ
            rows = rows.repeat(2, 1)
        product: Tensor = torch.ops.mkldnn._linear_pointwise(
            rows, self._packed, self.bias, epilogue.name, [], epilogue.algorithm
        )
        return product[:count].view(*inputs.shape[:-1], -1)

    def backward(self, outputs: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """y -> y W"""
        if dtype != torch.float32:
            return (outputs.to(dtype) @ self._bfloat16).float()
        return self._transpose.forward(outputs)

    def differentiable(self, inputs: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        outputs: Tensor = _FrozenProduct.apply(inputs, self, dtype)
        return outputs

    @cached_property
    def _packed(self) -> Tensor:
        packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(self.weight.contiguous(), PACKED_FOR_ROWS)
        return packed

    @cached_property
    def _bfloat16(self) -> Tensor:
        return self.weight.bfloat16().contiguous()

    @cached_property
    def _transpose(self) -> Product:
        return Product(self.weight.T)


class _FrozenProduct(torch.autograd.Function):
    """The weight takes no gradient, so nothing of the input is kept for the backward pass."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, product: Product, dtype: torch.dtype) -> Tensor:
        context.product, context.dtype = product, dtype
        return product.forward(inputs, dtype).detach()  # not a view, so the model may change it in place

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.product.backward(gradient, context.dtype), None, None
