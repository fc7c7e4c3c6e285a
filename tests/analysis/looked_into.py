"""Small networks in the styles that people write, for heat maps and features."""

import torch
from torch import nn
from torch.nn import functional


class Plain(nn.Module):
    """One ReLU that works in place and is used twice, and a log-softmax at the end."""

    def __init__(self, num_classes=3, input_shape=(3, 16, 24)):
        super().__init__()
        self.first, self.second = nn.Conv2d(input_shape[0], 8, 3, padding=1), nn.Conv2d(8, 8, 3, 2, 1)
        self.relu, self.head = nn.ReLU(inplace=True), nn.Linear(8, num_classes)

    def maps(self, images):
        return self.relu(self.second(self.relu(self.first(images))))

    def forward(self, images):
        return functional.log_softmax(30 * self.head(self.maps(images).mean((2, 3))), 1)


class WithoutGrad(Plain):
    def forward(self, images):
        with torch.no_grad():
            features = self.maps(images).mean((2, 3))
        return self.head(features)


class Detached(Plain):
    def forward(self, images):
        return self.head(self.maps(images).mean((2, 3)).detach())


class HandCut(nn.Module):
    """A ViT with no convolution, its class token last, and the tokens on the first axis."""

    def __init__(self):
        super().__init__()
        self.embed, self.token = nn.Linear(3 * 4 * 4, 8), nn.Parameter(torch.randn(1, 1, 8))
        self.block, self.head = nn.TransformerEncoderLayer(8, 2, 16, norm_first=True), nn.Linear(8, 3)

    def forward(self, images):
        patches = self.embed(functional.unfold(images, 4, stride=4).permute(2, 0, 1))
        return self.head(self.block(torch.cat([patches, self.token.expand(1, len(images), 8)]))[-1])


class RowByRow(nn.Module):
    """Its 16 rows are as many as 4 x 4 patches."""

    def __init__(self):
        super().__init__()
        self.rows, self.head = nn.GRU(3 * 16, 8, batch_first=True), nn.Linear(8, 3)

    def forward(self, images):
        return self.head(self.rows(images.transpose(1, 2).flatten(2))[0][:, -1])


class Cosine(Plain):
    """Its head is no layer."""

    def __init__(self):
        super().__init__()
        self.pool, self.centres = nn.AdaptiveAvgPool2d(1), nn.Parameter(torch.randn(8, 3))

    def forward(self, images):
        return functional.normalize(self.pool(self.maps(images)).flatten(1)) @ self.centres
