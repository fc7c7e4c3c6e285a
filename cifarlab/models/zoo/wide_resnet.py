"""The wide residual networks of Zagoruyko and Komodakis (2016)."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn
from torch.nn import functional

from cifarlab.errors import CifarlabError
from cifarlab.models.zoo.resnet import blocks_per_stage, conv3x3, stage


class WideBlock(nn.Module):
    """Norm and ReLU come before each convolution. A shortcut that projects shares the first pair."""

    def __init__(self, inputs: int, width: int, stride: int, dropout: float) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), conv3x3(inputs, width, stride)
        self.bn2, self.dropout, self.conv2 = nn.BatchNorm2d(width), nn.Dropout(dropout), conv3x3(width, width)
        self.shortcut = None if inputs == width else nn.Conv2d(inputs, width, 1, stride, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        active = self.bn1(maps).relu_()
        residual = self.conv2(self.dropout(self.bn2(self.conv1(active)).relu_()))
        return residual + (maps if self.shortcut is None else self.shortcut(active))


class WideResNet(nn.Module):
    """WRN-`depth`-`widen`."""

    # The other spellings that copies of this network have.
    other_names = {r"^fc\.": "linear.", r"^block(\d)\.layer\.": r"layer\1.", r"convShortcut": "shortcut"}

    def __init__(
        self,
        depth: int = 28,
        widen: int = 10,
        dropout: float = 0.0,
        num_classes: int = 10,
        input_shape: Sequence[int] = (3, 32, 32),
    ) -> None:
        super().__init__()
        if not isinstance(widen, int) or widen < 1:
            raise CifarlabError(f"model_args: widen is {widen!r}. Give a whole number, from 1.")
        block, count = partial(WideBlock, dropout=dropout), blocks_per_stage(depth, 4)
        self.conv1 = conv3x3(input_shape[0], 16)
        self.layer1 = stage(block, 16, 16 * widen, 1, count)
        self.layer2 = stage(block, 16 * widen, 32 * widen, 2, count)
        self.layer3 = stage(block, 32 * widen, 64 * widen, 2, count)
        self.bn1, self.linear = nn.BatchNorm2d(64 * widen), nn.Linear(64 * widen, num_classes)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.bn1(self.layer3(self.layer2(self.layer1(self.conv1(images))))).relu_()
        return self.linear(functional.adaptive_avg_pool2d(maps, 1).flatten(1))
