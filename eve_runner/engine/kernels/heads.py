"""Turns final hidden states into losses: by way of all the logits, or piece by piece without them.

Shapes use n for positions, d for the width and k for the chosen ids. Logits matter only up to a constant for each
position, and the two heads do not choose the same one.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from eve_runner.engine.kernels.packed_linear import PackedLinear
from eve_runner.engine.spans import spans

PIECE = 2048  # columns of the head at a time: with a batch's rows, a block that stays in the last-level cache
DENSE_ROWS = 128  # positions whose logits exist at once


class TeacherPredictions(NamedTuple):
    """Holds enough of a teacher's predictions to take a divergence from them over the whole vocabulary."""

    hidden: Tensor
    """The teacher's final hidden states, [n, d]."""
    normaliser: Tensor
    """The logsumexp of the teacher's logits, [n]. This and `expected` are empty for a head that has no use for them."""
    expected: Tensor
    """The head's rows averaged under the teacher's probabilities, [n, d]."""


class Head(Protocol):
    def logits(self, hidden: Tensor) -> Tensor:
        """Return every logit, [n, vocabulary]."""

    def categories(self, hidden: Tensor, ids: Tensor) -> Tensor:
        """Return the logits of `ids` [n, k], then the logsumexp of all the others, as [n, k + 1]."""

    def gradient(self, hidden: Tensor, ids: Tensor, targets: Tensor, dtype: torch.dtype) -> Tensor:
        """Return the gradient of KL(targets, categories) in `hidden`. `targets` holds probabilities [n, k + 1]."""

    def teacher_predictions(self, hidden: Tensor) -> TeacherPredictions: ...

    def losses(self, hidden: Tensor, teacher: TeacherPredictions, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the NLL of `labels`, and KL(teacher, this) over the whole vocabulary, each [n]."""


def divergence(teacher: Tensor, student: Tensor) -> Tensor:
    """Compute KL(teacher, student) from logits, along the last axis."""
    target = teacher.log_softmax(-1)
    return (target.exp() * (target - student.log_softmax(-1))).sum(-1)


def split_logits(logits: Tensor, ids: Tensor) -> Tensor:
    """Return the logits of `ids`, then the tail's logsumexp. One minus the rest would cancel to nothing."""
    tail = logits.scatter(-1, ids, -torch.inf).logsumexp(-1, keepdim=True)
    return torch.cat([logits.gather(-1, ids), tail], -1)


class DenseHead:
    """Computes every logit of a few positions at a time. It serves any head, a soft-capped one included."""

    def __init__(self, module: nn.Module, softcap: float | None, tuned: bool) -> None:
        self._module = module
        self._softcap = softcap
        self._packed_linear = (
            PackedLinear(module.get_parameter("weight"), getattr(module, "bias", None)) if tuned else None
        )

    def logits(self, hidden: Tensor) -> Tensor:
        multiply: Callable[[Tensor], Tensor] = self._module
        if self._packed_linear is not None:
            multiply = self._packed_linear.differentiable if hidden.requires_grad else self._packed_linear.forward
        logits = multiply(hidden)
        return logits if self._softcap is None else torch.tanh(logits / self._softcap) * self._softcap

    def categories(self, hidden: Tensor, ids: Tensor) -> Tensor:
        return torch.cat([self._categories(hidden[rows], ids[rows]) for rows in spans(len(hidden), DENSE_ROWS)])

    def gradient(self, hidden: Tensor, ids: Tensor, targets: Tensor, dtype: torch.dtype) -> Tensor:
        # Uncentred rows would cancel in BF16's eight bits, so this head stays in FP32 whatever `dtype` is.
        parts: list[Tensor] = []
        with torch.enable_grad():
            for rows in spans(len(hidden), DENSE_ROWS):
                leaf = hidden[rows].detach().requires_grad_()
                loss = functional.cross_entropy(self._categories(leaf, ids[rows]), targets[rows], reduction="sum")
                parts += torch.autograd.grad(loss, leaf)
        return torch.cat(parts)

    def teacher_predictions(self, hidden: Tensor) -> TeacherPredictions:
        return TeacherPredictions(hidden, hidden[:, :0], hidden[:, :0])

    def losses(self, hidden: Tensor, teacher: TeacherPredictions, labels: Tensor) -> tuple[Tensor, Tensor]:
        nll, kl = [], []
        for rows in spans(len(hidden), DENSE_ROWS):
            # In FP32, log_softmax loses a vocabulary's smallest terms, and an NLL comes out 1e-5 too low.
            logits = self.logits(hidden[rows]).double()
            nll.append(functional.cross_entropy(logits, labels[rows], reduction="none"))
            kl.append(divergence(self.logits(teacher.hidden[rows]).double(), logits))
        return torch.cat(nll), torch.cat(kl)

    def _categories(self, hidden: Tensor, ids: Tensor) -> Tensor:
        logits = self.logits(hidden)
        # Near zero the tail's logsumexp is rounded far more finely than at the hundreds where logits can sit.
        return split_logits(logits - logits.detach().amax(-1, keepdim=True), ids)


class _LogitSummary(NamedTuple):
    picked: Tensor
    normaliser: Tensor
    expected: Tensor


class PiecewiseHead:
    """Computes the logits a piece of the vocabulary at a time, and never holds them all.

    Its rows are centred first. That shifts each position's logits by a constant, which no loss sees, and brings them
    near zero, where FP32 is finest.
    """

    def __init__(self, weight: Tensor) -> None:
        self._weight = weight.detach() - weight.detach().mean(0)
        self._pieces = [PackedLinear(piece) for piece in self._weight.split(PIECE)]

    def logits(self, hidden: Tensor) -> Tensor:
        return torch.cat([piece.forward(hidden) for piece in self._pieces], -1)

    def categories(self, hidden: Tensor, ids: Tensor) -> Tensor:
        picked, tail, _ = self._summarize(hidden, ids, exclude=True)
        return torch.cat([picked, tail[:, None]], -1)

    def gradient(self, hidden: Tensor, ids: Tensor, targets: Tensor, dtype: torch.dtype) -> Tensor:
        # Each category pulls along its row of the head, and the tail along the mean of its rows.
        picked, tail, tail_row = self._summarize(hidden, ids, exclude=True, expect=True, dtype=dtype)
        excess = torch.cat([picked, tail[:, None]], -1).softmax(-1) - targets
        chosen = functional.embedding_bag(ids, self._weight, per_sample_weights=excess[:, :-1].contiguous(), mode="sum")
        return chosen + excess[:, -1:] * tail_row

    def teacher_predictions(self, hidden: Tensor) -> TeacherPredictions:
        _, normaliser, expected = self._summarize(
            hidden, hidden.new_empty(len(hidden), 0, dtype=torch.long), expect=True
        )
        return TeacherPredictions(hidden, normaliser, expected)

    def losses(self, hidden: Tensor, teacher: TeacherPredictions, labels: Tensor) -> tuple[Tensor, Tensor]:
        # The head is linear, so the teacher's mean logit error is one dot product and its logits are never needed.
        picked, normaliser, _ = self._summarize(hidden, labels[:, None])
        error = ((teacher.hidden - hidden).double() * teacher.expected).sum(-1)
        return normaliser - picked[:, 0], error + (normaliser - teacher.normaliser)

    def _summarize(
        self,
        hidden: Tensor,
        ids: Tensor,
        exclude: bool = False,
        expect: bool = False,
        dtype: torch.dtype = torch.float32,
    ) -> _LogitSummary:
        """Return the logits of `ids`, the logsumexp of all (or of the others) and, if asked, the softmax's mean row."""
        flat = ids.flatten()
        owners = flat // PIECE
        wanted = owners.argsort(stable=True).split(owners.bincount(minlength=len(self._pieces)).tolist())
        picked = hidden.new_empty(len(flat))
        peak = hidden.new_full((len(hidden), 1), torch.finfo(hidden.dtype).min)
        total = torch.zeros_like(peak)
        expected = torch.zeros_like(hidden if expect else peak)
        for piece, entries in zip(self._pieces, wanted, strict=True):
            logits = piece.bulk(hidden)
            places = (entries // max(1, ids.shape[1]), flat[entries] % PIECE)
            picked[entries] = logits[places]
            if exclude:
                logits[places] = -torch.inf
            higher = torch.maximum(peak, logits.amax(-1, keepdim=True))
            shrink, peak = (peak - higher).exp_(), higher
            weights = logits.sub_(peak).exp_()
            total = total * shrink + weights.sum(-1, keepdim=True)
            if expect:
                expected = piece.backward(weights, dtype).addcmul_(expected, shrink)
        return _LogitSummary(picked.view(ids.shape), (peak + total.log())[:, 0], expected / total)
