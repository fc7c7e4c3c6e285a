"""The user's augmentation gives what it would in a DataLoader."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch import nn
from torchvision import transforms as v1
from torchvision.transforms import v2

from cifarlab.data.own_augment import OwnAugment
from cifarlab.errors import CifarlabError

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")
MEAN, STD = [0.5, 0.4, 0.3], [0.2, 0.25, 0.3]
BYTES = np.random.default_rng(0).integers(0, 256, (24, 16, 16, 3), dtype=np.uint8)
IMAGES, LABELS = torch.tensor(BYTES).permute(0, 3, 1, 2) / 255, torch.arange(24) % 4


def as_trained_on(augment, images=IMAGES):
    own = OwnAugment(augment)
    own.check(images, LABELS)
    torch.manual_seed(0)
    result, labels = own(images.clone(), LABELS)
    return (v2.Normalize(*own.normalization)(result) if own.normalization else result), labels


class Inverts(v2.Transform):
    def transform(self, image, params):
        return 1 - image if torch.rand(1) < 0.5 else image


def sometimes(image):
    return 1 - image if torch.rand(1) < 0.5 else image


@pytest.mark.parametrize(
    "augment",
    [
        v1.RandomInvert(),
        v2.RandomInvert(),
        nn.Sequential(v1.RandomInvert()),
        v1.RandomApply([v1.RandomInvert(1)]),
        v2.RandomChoice([v2.RandomInvert(1), v2.Identity()]),
        v2.RandomChoice([v2.MixUp(num_classes=4), v2.RandomInvert()], p=[0, 1]),
        v2.Lambda(sometimes),
        v1.Compose([sometimes]),
        Inverts(),
    ],
)
def test_transforms_are_drawn_for_each_image(augment):
    result, labels = as_trained_on(augment, torch.full_like(IMAGES, 0.2))
    assert 4 < (result.mean((1, 2, 3)) > 0.5).sum() < 20
    assert torch.equal(labels, LABELS)


@pytest.mark.parametrize(
    "steps",
    [
        [v1.RandomCrop(16, 4, fill=128), v1.RandomHorizontalFlip(), v1.ToTensor(), v1.Normalize(MEAN, STD)],
        [v1.AutoAugment(), ImageOps.invert, v1.ToTensor(), v1.Normalize(0.5, 0.5)],
        [v1.ToTensor(), v1.RandomErasing(), v1.ToPILImage(), ImageOps.mirror, v1.ToTensor()],
        [v1.PILToTensor(), v1.RandAugment(), v1.ConvertImageDtype(torch.float32)],
        [v2.ToImage(), v2.RandomSolarize(128), v2.ToDtype(torch.float32, True), v2.Normalize(MEAN, STD)],
        [v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize([125, 123, 114], [63, 62, 67])],
        [v1.ToTensor(), v1.Normalize(MEAN, STD), v1.RandomErasing(1), v1.Normalize(0.1, 2)],
        [v1.Grayscale(), np.array, v1.ToTensor()],
    ],
)
def test_a_pipeline_for_a_dataloader_gives_the_same_images(steps):
    pipeline = (v2 if isinstance(steps[0], v2.Transform) else v1).Compose(steps)
    torch.manual_seed(0)
    expected = torch.stack([pipeline(Image.fromarray(image)) for image in BYTES])
    torch.testing.assert_close(as_trained_on(pipeline)[0], expected)


@pytest.mark.parametrize("policy", [v1.AutoAugment(), v1.RandomApply([v1.AugMix()]), v2.JPEG(50)])
@pytest.mark.parametrize("channels", [1, 3])
def test_policies_that_need_bytes_work_alone(policy, channels):
    result, _ = as_trained_on(policy, IMAGES[:, :channels])
    assert result.shape == IMAGES[:, :channels].shape and 0.3 < result.mean() < 0.7


def test_mixing_and_own_functions_get_whole_batches():
    mixing = v2.RandomChoice([v2.MixUp(num_classes=4), v2.CutMix(num_classes=4)])
    pipeline = v2.Compose([v2.Normalize(MEAN, STD), mixing])
    torch.manual_seed(0)
    expected = pipeline(IMAGES, LABELS)
    torch.testing.assert_close(as_trained_on(pipeline), expected)
    assert torch.equal(as_trained_on(lambda images: images.flip(0))[0], IMAGES.flip(0))
    assert torch.equal(as_trained_on(lambda images, labels: (images, labels + 1))[1], LABELS + 1)


@pytest.mark.parametrize(
    "augment",
    [
        lambda x: (x - 0.13) / 0.31,
        lambda x: 2 * x - 1 + 0.1 * torch.randn_like(x),
        lambda x: (x - x.mean()) / x.std(),
        lambda x: x * 255,
        lambda x: x / 255,
        v2.RandomApply([v2.Normalize(MEAN, STD)], p=1),
        v2.Normalize([0.5, 0.5], [0.5, 0.5]),
    ],
)
def test_rescaling_that_validation_would_miss_is_refused(augment):
    with pytest.raises(CifarlabError, match="Normalize"):
        as_trained_on(augment)


@pytest.mark.parametrize(
    "augment",
    [
        lambda x: x + 0.5 * torch.randn_like(x),
        lambda x: x + torch.rand(1) - 0.5,
        lambda x: x - 0.6 * torch.rand(len(x), 1, 1, 1),
        lambda x: x * 2 * torch.rand(1),
        lambda x: 1 - x,
        v2.RandomErasing(1, value="random"),
    ],
)
def test_noise_and_brightness_are_accepted(augment):
    as_trained_on(augment)
    as_trained_on(augment, IMAGES * (IMAGES > 0.9))


def test_stored_runs_keep_the_whole_batch_and_their_normalize():
    pipeline = v2.Compose([v2.RandomCrop(16, 4), v2.Normalize(MEAN, STD)])
    own = OwnAugment(pipeline, per_image=False)
    own.check(IMAGES, LABELS)
    torch.manual_seed(0)
    expected = pipeline(IMAGES)
    torch.manual_seed(0)
    assert own.normalization is None and torch.equal(own(IMAGES, LABELS)[0], expected)
