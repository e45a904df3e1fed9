"""The layers against torch's own functions, with the padding that a GPU gets and without it."""

import pytest
import torch
from support import TINY
from torch.nn import functional
from toy import ACTORS, new_learner

from tdjepa_ray.networks import MEMBERS, Affine, Norm, layers
from tdjepa_ray.networks.trunk import Convolution


@pytest.fixture(params=[1, 8], ids=["unpadded", "padded"])
def alignment(request, monkeypatch):
    monkeypatch.setitem(layers.ALIGNMENT, "cpu", request.param)
    return request.param


def randomised(layer):
    for weight in layer.parameters():
        torch.nn.init.normal_(weight)
    return layer


def test_only_the_named_sizes_are_padded_and_with_zeros(alignment):
    padded = layers.aligned(torch.ones(3, 9, 16, 5), -1, -2, -3)
    assert padded.shape == {1: (3, 9, 16, 5), 8: (3, 16, 16, 8)}[alignment]
    assert padded.sum() == padded[:, :9, :, :5].sum() == 3 * 9 * 16 * 5


@pytest.mark.parametrize("shape", [(5, 11), (MEMBERS, 5, 11)])
def test_each_member_is_a_linear_layer_and_a_layer_norm_of_its_own(alignment, shape):
    affine, norm, x = randomised(Affine(11, 3, ensemble=True)), randomised(Norm(3, ensemble=True)), torch.randn(shape)
    for k, (rows, found) in enumerate(zip(x.expand(MEMBERS, -1, -1), norm(affine(x)), strict=True)):
        linear = functional.linear(rows, affine.weight[k].mT, affine.bias[k])
        expected = functional.layer_norm(linear, (3,), norm.scale[k], norm.shift[k])
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_a_convolution_is_torchs_with_the_channels_last(alignment):
    layer, frames = randomised(Convolution(9, 4, stride=2)), torch.randn(2, 7, 9, 9)
    expected = functional.conv2d(frames.permute(0, 3, 1, 2), layer.weight.permute(0, 3, 1, 2), layer.bias, 2).relu()
    torch.testing.assert_close(layer(frames), expected.permute(0, 2, 3, 1), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("actor", ACTORS.values(), ids=ACTORS)
def test_padding_changes_no_gradient(actor, monkeypatch):
    update = new_learner("td-jepa", TINY | actor | {"task_size": 5, "successor_width": 18}).update
    batch, weights = update.draw(), list(update.parameters.values())
    expected = torch.autograd.grad(update.losses(batch).total, weights)
    monkeypatch.setitem(layers.ALIGNMENT, "cpu", 8)
    torch.testing.assert_close(torch.autograd.grad(update.losses(batch).total, weights), expected, atol=1e-4, rtol=1e-3)
