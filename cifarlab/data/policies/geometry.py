"""Moving the pixels of NHWC batches, each image in its own way. The ways are arrays on the host."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

MOVES = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")


def beside(images: Tensor, values: np.ndarray) -> Tensor:
    """On the images' device. Fractions become float32, since not every device has float64."""
    values = values.astype(np.float32 if values.dtype.kind == "f" else values.dtype)
    return torch.from_numpy(values).to(images.device, non_blocking=images.is_cuda)


def matrices(move: str, magnitudes: np.ndarray, height: int, width: int) -> np.ndarray:
    """For each image, the 2 x 3 map from a pixel's (x, y, 1) to its source, both measured from the centre."""
    maps = np.tile(np.eye(2, 3), (len(magnitudes), 1, 1))
    axis = int(move.endswith("Y"))
    if move == "Rotate":
        cos, sin = np.cos(np.radians(magnitudes)), np.sin(np.radians(magnitudes))
        maps[:, 0, 0], maps[:, 0, 1], maps[:, 1, 0], maps[:, 1, 1] = cos, -sin, sin, cos
    elif move.startswith("Shear"):  # About the top left corner, as in AutoAugment.
        maps[:, axis, 1 - axis], maps[:, axis, 2] = magnitudes, magnitudes * (height, width)[axis] / 2
    else:
        maps[:, axis, 2] = -np.trunc(magnitudes)
    return maps


def warp(images: Tensor, maps: np.ndarray) -> Tensor:
    """Each pixel takes the one nearest to its source, or zero from outside the image."""
    count, height, width, _ = images.shape
    x, y = (torch.arange(side, device=images.device) - (side - 1) / 2 for side in (width, height))
    points = torch.stack([x.repeat(height), y.repeat_interleave(width), x.new_ones(height * width)])
    grid = beside(images, maps.astype(np.float32) / [[width / 2], [height / 2]]).view(-1, 3) @ points
    return _sampled(images, grid.view(count, 2, height, width), "nearest")


def resize_boxes(images: Tensor, boxes: np.ndarray) -> Tensor:
    """Each image's (top, left, height, width), enlarged bilinearly to the whole image."""
    _, height, width, _ = images.shape

    def sources(start: np.ndarray, length: np.ndarray, side: int) -> Tensor:
        inside = ((np.arange(side) + 0.5) * length / side).clip(0.5, length - 0.5)
        return beside(images, (start + inside) * 2 / side - 1)

    top, left, tall, wide = boxes.T[:, :, None]
    x, y = torch.broadcast_tensors(sources(left, wide, width)[:, None], sources(top, tall, height)[..., None])
    return _sampled(images, torch.stack([x, y], 1), "bilinear")


def _sampled(images: Tensor, grid: Tensor, mode: str) -> Tensor:
    """`grid` is (N, 2, H, W), from -1 to 1."""
    planes = images.permute(0, 3, 1, 2).float()
    planes = functional.grid_sample(planes, grid.permute(0, 2, 3, 1), mode, align_corners=False)
    if images.dtype == torch.uint8 and mode != "nearest":
        planes = planes.round_()
    return torch.stack(planes.to(images.dtype).unbind(1), 3)


def in_boxes(images: Tensor, boxes: np.ndarray) -> Tensor:
    """A mask, of the images' shape, of each one's (top, left, height, width)."""
    _, height, width, channels = images.shape
    top, left, tall, wide = boxes.T[:, :, None]
    rows, columns = np.arange(height) - top, np.arange(width).repeat(channels) - left
    rows, columns = (rows >= 0) & (rows < tall), (columns >= 0) & (columns < wide)
    return (beside(images, rows)[:, :, None] & beside(images, columns)[:, None]).view(images.shape)
