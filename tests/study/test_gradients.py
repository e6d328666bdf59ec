import torch

from eve_runner.engine.model import Model
from eve_runner.engine.projection import Projection, Replacement
from eve_runner.hardware.placement import Placement
from eve_runner.inputs.model import pin_model
from eve_runner.spec.tables import ModelTable


def test_bfloat16_gradients_of_a_one_bit_block_point_where_autograds_do(tmp_path):
    model = Model(pin_model(ModelTable(id="distilbert/distilgpt2"), tmp_path), "planned-fused", Placement())
    stock = Model(pin_model(ModelTable(id="distilbert/distilgpt2"), tmp_path), "reference", Placement())
    weights = {it: model.weight(it) for it in (Projection(0, name) for name in model.architecture.projections)}
    signs = [Replacement(it, (w.sign() * w.abs().mean(1, keepdim=True)).numpy(), None) for it, w in weights.items()]
    tokens = torch.randint(1000, (1, 32), generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        top = stock.network(tokens).logits[0].softmax(-1).topk(8)
    targets = torch.cat([top.values, 1 - top.values.sum(-1, keepdim=True)], -1)

    def gradient(model, dtype):
        entering, calls = model.embed(tokens)
        with model.installed(signs):
            hidden = model.finish(model.run_blocks(entering.requires_grad_(), calls))[0]
        hidden.backward(model.head.gradient(hidden.detach(), top.indices, targets, dtype))
        return entering.grad

    with model.kernels.differentiable(torch.bfloat16):
        rounded = gradient(model, torch.bfloat16)
    exact = gradient(stock, torch.float32)
    assert 1e-4 < (rounded - exact).norm() / exact.norm() < 0.01
