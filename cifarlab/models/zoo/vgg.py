"""VGG (Simonyan and Zisserman, 2015) for small images: with batch norm, and one linear layer."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from cifarlab.errors import CifarlabError

WIDTHS = (64, 128, 256, 512, 512)
CONVOLUTIONS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


class Vgg(nn.Module):
    """It starts as in Liu et al. (2017), with the norms' gains at a half."""

    def __init__(
        self, depth: int = 16, num_classes: int = 10, input_shape: Sequence[int] = (3, 32, 32)
    ) -> None:
        super().__init__()
        if depth not in CONVOLUTIONS:
            raise CifarlabError(f"model_args: depth is {depth!r}. Use 11, 13, 16 or 19.")
        self.features, inputs = nn.Sequential(), input_shape[0]
        for width, count in zip(WIDTHS, CONVOLUTIONS[depth], strict=True):
            for _ in range(count):
                conv, norm = nn.Conv2d(inputs, width, 3, padding=1), nn.BatchNorm2d(width)
                nn.init.kaiming_normal_(conv.weight, mode="fan_out")
                nn.init.constant_(norm.weight, 0.5)
                self.features.extend([conv, norm, nn.ReLU(inplace=True)])
                inputs = width
            # Rounding up leaves a pixel of images that are smaller than 32.
            self.features.append(nn.MaxPool2d(2, ceil_mode=True))
        self.classifier = nn.Linear(inputs, num_classes)
        nn.init.normal_(self.classifier.weight, std=0.01)
        for name, weight in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(weight)

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(functional.adaptive_avg_pool2d(self.features(images), 1).flatten(1))
