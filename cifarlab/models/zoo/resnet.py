"""Residual networks for small images, with the layer names that published checkpoints have."""

from collections.abc import Callable, Sequence
from functools import partial

from torch import Tensor, nn
from torch.nn import functional

from cifarlab.errors import CifarlabError

Layer = Callable[[int, int, int], nn.Module]  # From its input channels, its output channels and its stride.


def conv3x3(inputs: int, width: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, width, 3, stride, padding=1, bias=False)


def stage(block: Layer, inputs: int, width: int, stride: int, count: int) -> nn.Sequential:
    return nn.Sequential(block(inputs, width, stride), *(block(width, width, 1) for _ in range(count - 1)))


def blocks_per_stage(depth: int, others: int) -> int:
    """Three stages of blocks with two layers each make up the depth, with so many `others`."""
    if not isinstance(depth, int) or depth <= others or (depth - others) % 6:
        raise CifarlabError(f"model_args: depth is {depth!r}. Use 6n + {others}, such as {18 + others}.")
    return (depth - others) // 6


class PaddingShortcut(nn.Module):
    """Option A of He et al.: every other pixel, between channels of zeros."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.zeros, self.stride = (width - inputs) // 2, stride

    def forward(self, maps: Tensor) -> Tensor:
        kept = functional.avg_pool2d(maps, 1, self.stride)  # Unlike a slice's, its gradient keeps the layout.
        return functional.pad(kept, (0, 0, 0, 0, self.zeros, self.zeros))


def projection(inputs: int, width: int, stride: int) -> nn.Module:
    """Their option B."""
    return nn.Sequential(nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width))


SHORTCUTS: dict[str, Layer] = {"padding": PaddingShortcut, "projection": projection}


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, shortcut: Layer) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv3x3(inputs, width, stride), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = conv3x3(width, width), nn.BatchNorm2d(width)
        self.shortcut = nn.Identity() if inputs == width else shortcut(inputs, width, stride)

    def forward(self, maps: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu_()))
        return (residual + self.shortcut(maps)).relu_()


class ResNet(nn.Module):
    """A 3x3 convolution, then stages that each but the first halve the maps and double the channels."""

    other_names = {r"^fc\.": "linear.", r"\.downsample\.": ".shortcut."}  # torchvision's

    def __init__(
        self, width: int, stages: int, blocks: int, shortcut: Layer, channels: int, classes: int
    ) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv3x3(channels, width), nn.BatchNorm2d(width)
        block, self.stages = partial(BasicBlock, shortcut=shortcut), stages
        for number in range(1, stages + 1):
            growth = min(number, 2)
            self.add_module(f"layer{number}", stage(block, width, width * growth, growth, blocks))
            width *= growth
        self.linear = nn.Linear(width, classes)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.bn1(self.conv1(images)).relu_()
        for number in range(1, self.stages + 1):
            maps = getattr(self, f"layer{number}")(maps)
        return self.linear(functional.adaptive_avg_pool2d(maps, 1).flatten(1))


def resnet(
    depth: int = 20,
    shortcut: str = "padding",
    num_classes: int = 10,
    input_shape: Sequence[int] = (3, 32, 32),
) -> ResNet:
    """The CIFAR networks of He et al. (2016), section 4.2, with their initialisation."""
    if shortcut not in SHORTCUTS:
        raise CifarlabError(f"model_args: shortcut is {shortcut!r}. Use {' or '.join(SHORTCUTS)}.")
    model = ResNet(16, 3, blocks_per_stage(depth, 2), SHORTCUTS[shortcut], input_shape[0], num_classes)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    nn.init.zeros_(model.linear.bias)
    return model


def resnet18(num_classes: int = 10, input_shape: Sequence[int] = (3, 32, 32)) -> ResNet:
    """ResNet-18 without the stride and the pooling of its stem, as in DeVries and Taylor (2017)."""
    return ResNet(64, 4, 2, projection, input_shape[0], num_classes)
