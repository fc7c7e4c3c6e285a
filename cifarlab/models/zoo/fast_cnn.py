"""A small convolutional network that learns in a few epochs, after Keller Jordan's airbench (2024)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cifarlab.errors import CifarlabError

WHITENING_FLOOR = 5e-4
SMALLEST_MAP = 3
ACTIVATIONS = {"gelu": nn.GELU, "silu": nn.SiLU, "hardswish": nn.Hardswish, "relu": nn.ReLU}


def _unit(inputs: int, width: int, pool: bool, activation: str) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, width, 3, padding=1, bias=False)
    # Starting as a partial identity lets the signal through from the first step.
    nn.init.dirac_(convolution.weight.data[:inputs])
    pooling = [nn.MaxPool2d(2)] if pool else []
    norm = nn.BatchNorm2d(width, momentum=0.4)
    norm.weight.requires_grad = False
    return nn.Sequential(convolution, *pooling, norm, ACTIVATIONS[activation]())


class Stage(nn.Module):
    """A convolution that widens and pools, then `depth - 1` more, with a shortcut around two or more."""

    def __init__(self, inputs: int, width: int, depth: int, pool: bool, activation: str) -> None:
        super().__init__()
        self.widen = _unit(inputs, width, pool, activation)
        self.refine = nn.Sequential()
        for _ in range(depth - 1):
            self.refine.extend(_unit(width, width, False, activation))
        self.pools, self.shortcut = pool, depth > 2

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.widen(maps)
        return maps + self.refine(maps) if self.shortcut else self.refine(maps)


class FastCnn(nn.Module):
    """A frozen layer that whitens patches, a stage for each width, global max pooling and a linear head.

    A list for `depth` goes stage by stage, and its last value holds from there on.
    `stride` 2 halves the image in the whitening layer, in place of the first stage's pooling.
    """

    def __init__(
        self,
        widths: Sequence[int] = (64, 256, 256),
        depth: int | Sequence[int] = 2,
        patch: int = 2,
        stride: int = 1,
        activation: str = "gelu",
        num_classes: int = 10,
        input_shape: Sequence[int] = (3, 32, 32),
    ) -> None:
        super().__init__()
        channels, side = input_shape[0], min(input_shape[1:])
        if activation not in ACTIVATIONS:
            raise CifarlabError(f"model_args: activation is {activation!r}. Use {' or '.join(ACTIVATIONS)}.")
        if not widths or min(widths) < 1:
            raise CifarlabError(f"model_args: widths is {widths!r}. Give a list such as [32, 96, 128].")
        depths = [depth] if isinstance(depth, int) else depth
        if not depths:
            raise CifarlabError("model_args: depth is empty. Give a number, or a list such as [2, 3].")
        if side < patch:
            raise CifarlabError(f"fast-cnn needs images at least {patch} pixels a side, not {side}.")
        stride = stride if side >= 24 else 1
        inputs = 2 * channels * patch * patch
        self.whiten = nn.Conv2d(channels, inputs, patch, stride, bias=False).requires_grad_(False)
        self.activation = ACTIVATIONS[activation]()
        side = (side - patch) // stride + 1
        # Small images skip the first poolings.
        pools = sum(side >> (index + 1) >= SMALLEST_MAP for index in range(len(widths)))
        self.stages = nn.Sequential()
        for index, width in enumerate(widths):
            layers = depths[min(index, len(depths) - 1)]
            self.stages.append(Stage(inputs, width, layers, index >= len(widths) - pools, activation))
            inputs = width
        self.head = nn.Linear(inputs, num_classes, bias=False)
        nn.init.normal_(self.head.weight)

    @property
    def whitens(self) -> bool:
        """Whether `fit_whitening` has been done, here or in the run that the weights came from."""
        components, negatives = self.whiten.weight.chunk(2)
        return torch.equal(components, -negatives)

    @torch.no_grad()
    def fit_whitening(self, images: Tensor) -> None:
        """Set the first layer to the principal components of the images' patches, and their negatives."""
        size = self.whiten.kernel_size[0]
        squares = images.unfold(2, size, size).unfold(3, size, size)
        patches = squares.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(0, 2)
        variances, directions = torch.linalg.eigh((patches.T @ patches / len(patches)).cpu().double())
        filters = (directions / (variances + WHITENING_FLOOR).sqrt()).T.flip(0)
        self.whiten.weight.copy_(torch.cat([filters, -filters]).view(self.whiten.weight.shape))

    def forward(self, images: Tensor) -> Tensor:
        maps = self.stages(self.activation(self.whiten(images)))
        features = functional.max_pool2d(maps, tuple(maps.shape[2:])).flatten(1)
        return self.head(features) / self.head.in_features
