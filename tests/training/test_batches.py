import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.transforms.v2 import functional as reference

from cifarlab.data.augment import Augmentation
from cifarlab.data.batches import Batches, batch_edges
from cifarlab.data.dataset import Split
from cifarlab.data.preprocess import Preprocess

seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)


def pixels(*shape):
    return np.random.default_rng(0).integers(1, 256, shape, dtype=np.uint8)


def augmented(augmentation, images, epoch=0):
    choices = augmentation.draw(len(images), 0, epoch)
    tensors = {kind: torch.from_numpy(drawn) for kind, drawn in choices.items()}
    return augmentation.apply(torch.tensor(images), tensors), choices


@seeded
@given(st.integers(2, 300), st.integers(2, 70))
def test_batches_cover_every_example_and_none_has_one(count, size):
    sizes = np.diff(batch_edges(count, size))
    assert sizes.sum() == count and sizes.min() > 1 and sizes.max() <= max(size, 3)


@seeded
@given(st.integers(4, 12), st.integers(4, 12), st.sampled_from([1, 3]), st.sampled_from(["reflect", "zeros"]))
def test_shifts_and_flips_match_numpy(height, width, channels, fill):
    images = pixels(12, height, width, channels)
    result, choices = augmented(Augmentation(flip=True, crop=3, crop_fill=fill), images)
    for image, got, flip, (down, across) in zip(
        images, result, choices["flip"], choices["shift"], strict=True
    ):
        padded = np.pad(image, ((3, 3), (3, 3), (0, 0)), "reflect" if fill == "reflect" else "constant")
        crop = padded[3 + down : 3 + down + height, 3 + across : 3 + across + width]
        np.testing.assert_allclose(got.permute(1, 2, 0) * 255, crop[:, ::-1] if flip else crop, atol=1e-3)


def test_each_image_is_mirrored_every_other_epoch():
    first, second = (augmented(Augmentation(flip=True), pixels(50, 4, 4, 3), epoch)[0] for epoch in (0, 1))
    assert torch.equal(first, second.flip(3))


def test_cutout_blanks_one_whole_square():
    images = pixels(40, 8, 10, 3)
    result, _ = augmented(Augmentation(cutout=3), images)
    colours = torch.tensor(images.mean((1, 2)) / 255).float()
    blank = torch.isclose(result, colours[:, :, None, None]).all(1)
    assert (blank.sum((1, 2)) == 9).all() and (blank.any(1).sum(1) == 3).all()


def test_jitter_on_grey_images_matches_torchvision():
    images = pixels(8, 6, 6, 1) // 4 + 90
    result, choices = augmented(Augmentation(jitter=0.3), images)
    for image, got, (brightness, contrast, _) in zip(images, result, choices["colour"], strict=True):
        plain = torch.tensor(image).permute(2, 0, 1) / 255
        expected = reference.adjust_brightness(
            reference.adjust_contrast(plain, float(contrast)), float(brightness)
        )
        torch.testing.assert_close(got, expected)


@pytest.mark.parametrize("kind", ["mixup", "cutmix"])
def test_the_mixing_share_is_what_is_left_of_the_image(kind):
    images = torch.stack([torch.ones(3, 9, 7), torch.zeros(3, 9, 7)])
    for step in range(20):
        mixed, share = Augmentation(**{kind: 1.0}).mix(images, 0, step)
        assert mixed[0].mean().item() == pytest.approx(share, abs=1e-6)


def test_a_batch_depends_on_seed_and_step_alone():
    split = Split(pixels(50, 8, 8, 3), np.arange(50))

    def batches(seed, chunk, resident=None):
        return Batches(
            split,
            np.arange(50),
            8,
            Augmentation(flip=True, crop=1),
            seed,
            lambda tensor: tensor,
            resident,
            chunk,
        )

    in_order = batches(0, 1)
    expected = [in_order[step] for step in range(14)]
    backwards = batches(0, 5000, resident=torch.tensor(split.images))
    for step in reversed(range(14)):
        torch.testing.assert_close(backwards[step], expected[step], rtol=0, atol=0)
    first, second = (torch.cat([labels for _, labels, _ in expected[start : start + 7]]) for start in (0, 7))
    assert sorted(first.tolist()) == sorted(second.tolist()) == list(range(50)) and not torch.equal(
        first, second
    )
    assert not torch.equal(batches(1, 1)[0][1], expected[0][1])


def test_preprocessing_matches_torchvision():
    images, mean, std = torch.tensor(pixels(4, 8, 8, 3)), [0.4, 0.5, 0.6], [0.2, 0.3, 0.1]
    expected = reference.normalize(reference.resize(images.permute(0, 3, 1, 2) / 255, [20, 20]), mean, std)
    torch.testing.assert_close(Preprocess((3, 20, 20), mean, std)(images), expected)
