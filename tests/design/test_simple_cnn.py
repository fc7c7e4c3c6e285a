import copy
import itertools

import pytest
import torch
from torch import nn

from cifarlab.errors import CifarlabError
from cifarlab.models.zoo.simple_cnn import SimpleCnn


def description(units=32, **stage):
    return {f"conv_layer_{i}": stage for i in range(3)} | {"fully_connect": {"output_unit": units}}


def textbook(kernel_size, bn, relu, filters):
    """The network in the published order, with ReLU before pooling, from torch's own layers."""
    layers = []
    for channels in (3, filters, filters):
        layers.append(nn.Conv2d(channels, filters, kernel_size, padding=(kernel_size - 1) // 2))
        layers += [nn.BatchNorm2d(filters)] * bn + [nn.ReLU()] * relu + [nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(filters * 16, 32), nn.ReLU(), nn.Linear(32, 10))


def twins(**stage):
    torch.manual_seed(0)
    ours, theirs = SimpleCnn(description(**stage)), textbook(**stage)
    for module in ours.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.normal_(module.weight)  # negative gains turn a maximum into a minimum
            nn.init.normal_(module.bias)
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
    return ours, theirs


def gradients(model, images, **autocast):
    with torch.autocast("cpu", **autocast):
        outputs = model(images)
    nn.functional.cross_entropy(outputs.double(), torch.arange(len(images)) % 10).backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


@pytest.mark.parametrize(
    ("kernel_size", "bn", "relu"), list(itertools.product([1, 5], [False, True], [False, True]))
)
def test_trains_and_predicts_as_the_textbook_network(kernel_size, bn, relu):
    ours, theirs = (model.double() for model in twins(kernel_size=kernel_size, bn=bn, relu=relu, filters=8))
    images = torch.randn(5, 3, 32, 32, dtype=torch.float64) + 2
    torch.testing.assert_close(
        gradients(ours, images, enabled=False), gradients(theirs, images, enabled=False)
    )
    torch.testing.assert_close(list(ours.buffers()), list(theirs.buffers()))
    with torch.no_grad():
        torch.testing.assert_close(ours.eval()(images), theirs.eval()(images))


def test_bfloat16_gradients_are_as_close_to_the_truth_as_torchs_own():
    ours, theirs = twins(kernel_size=3, bn=True, relu=True, filters=16)
    images = torch.randn(32, 3, 32, 32).contiguous(memory_format=torch.channels_last)
    truth = gradients(copy.deepcopy(theirs), images, enabled=False)
    mine, plain = (
        (gradients(model, images, dtype=torch.bfloat16) - truth).norm() for model in (ours, theirs)
    )
    assert mine < 1.25 * plain


def test_the_sample_space_has_its_published_smallest_and_largest_sizes():
    smallest = SimpleCnn(description(16, kernel_size=1, bn=False, filters=8))
    largest = SimpleCnn({"modules": ["custom"], "custom": description(kernel_size=5, filters=32)})
    assert [sum(p.numel() for p in model.parameters()) for model in (smallest, largest)] == [2410, 70634]


@pytest.mark.parametrize("shape", [(1, 8, 8), (1, 28, 28), (3, 7, 20), (1, 1, 32), (3, 2, 2)])
def test_pooling_adapts_to_the_image(shape):
    model = SimpleCnn(num_classes=3, input_shape=shape)
    assert model(torch.randn(2, *shape)).shape == (2, 3)
    first_linear = next(module for module in model.modules() if isinstance(module, nn.Linear))
    assert first_linear.in_features >= 2 * 32


def test_a_misspelt_key_is_named():
    with pytest.raises(
        CifarlabError, match=r"conv_layer_1\.filter is not a known key. Did you mean 'filters'"
    ):
        SimpleCnn({"conv_layer_1": {"filter": 8}})
