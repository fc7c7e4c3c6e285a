"""torch Datasets as input, and CIFARLoader as one."""

from pathlib import Path

import numpy as np
import pytest
import timm.data
import torch
from saved_forms import pictures, save, write_class_folders
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import cifarlab as cl
from cifarlab.errors import CifarlabError

IMAGES, LABELS = pictures(30)


def test_cifarloader_works_in_a_dataloader():
    dataset = cl.CIFARLoader(IMAGES, LABELS[:, None], transforms.ToTensor())
    images, labels = next(iter(DataLoader(dataset, batch_size=8)))
    np.testing.assert_allclose(images, IMAGES[:8].transpose(0, 3, 1, 2) / 255, atol=1e-6)
    assert labels.tolist() == LABELS[:8, None].tolist()
    with pytest.raises(CifarlabError, match="30 images but 29 labels"):
        cl.CIFARLoader(IMAGES, LABELS[1:])


@pytest.mark.parametrize(
    "dataset",
    [
        cl.CIFARLoader(IMAGES, LABELS[:, None]),
        cl.CIFARLoader(IMAGES, LABELS, transforms.ToTensor()),
        cl.CIFARLoader(IMAGES, LABELS, transforms.ToPILImage()),
        TensorDataset(torch.tensor(IMAGES).permute(0, 3, 1, 2), torch.tensor(LABELS)),
        DataLoader(Subset(cl.CIFARLoader(IMAGES, LABELS), range(30))),
        list(zip(IMAGES, LABELS, strict=True)),
    ],
)
def test_a_fixed_dataset_is_its_arrays(dataset):
    data = cl.load_data(dataset)
    assert not data.train.live
    assert data.fingerprint == cl.load_data(IMAGES, LABELS).fingerprint


@pytest.mark.parametrize("transform", [None, transforms.ToTensor()])
def test_image_folders_that_number_their_classes_differently(transform):
    write_class_folders("train", IMAGES, np.array(["a", "b", "c"])[LABELS])
    write_class_folders("test", IMAGES[:2], ["a", "c"])
    data = cl.load_data(ImageFolder("train", transform), test=ImageFolder("test", transform))
    assert data.classes == ["a", "b", "c"]
    assert data.test.labels.tolist() == [0, 2]


def random_dataset(chance=0.5, mean=0.5):
    steps = [
        transforms.ToTensor(),
        transforms.RandomHorizontalFlip(chance),
        transforms.Normalize([mean], [0.25]),
    ]
    return cl.CIFARLoader(IMAGES, LABELS, transforms.Compose(steps))


def test_a_random_transform_runs_again_for_every_seed_and_leaves_no_trace():
    state = torch.get_rng_state()
    train = cl.load_data(random_dataset()).train
    first, again, other = (train.take(slice(None), seed) for seed in (1, 1, 2))
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    plain = (IMAGES[train.ids] / 255 - 0.5) / 0.25
    for image, own in zip(first, plain, strict=True):
        assert np.allclose(image, own, atol=1e-5) or np.allclose(image[:, ::-1], own, atol=1e-5)
    assert cl.load_data(random_dataset(chance=0.001)).train.live


def test_an_edited_transform_is_other_data_with_the_same_sides():
    first, same, edited = (cl.load_data(random_dataset(mean=mean)) for mean in (0.5, 0.5, 0.4))
    assert first.fingerprint == same.fingerprint != edited.fingerprint
    assert first.test.ids.tolist() == edited.test.ids.tolist()


def test_tensors_of_several_sizes_are_refused():
    with pytest.raises(CifarlabError, match="item 1 has shape.*Resize"):
        cl.load_data([(torch.rand(3, 8 + row, 8), row % 2) for row in range(9)])


def test_an_imagefolder_as_the_test_split_of_plain_folders_keeps_its_labels():
    for row, image in enumerate(IMAGES):
        save(image, f"set/{row % 11}/{row}.png")
    data = cl.load_data("set", test=ImageFolder("set"))  # It numbers the folders 0, 1, 10, 2 and on.
    folders = [Path(path).parent.name for path in data.test.ids]
    assert [data.classes[label] for label in data.test.labels] == folders


def test_a_split_is_sliced_like_a_list_but_is_no_dataset():
    train = cl.load_data(IMAGES, LABELS).train
    np.testing.assert_array_equal(train[2:8].images, train.images[2:8])
    np.testing.assert_array_equal(train[-1].images, train.images[-1:])
    assert set(train[train.labels == 1].labels) == {1}
    with pytest.raises(CifarlabError, match="type Split"):
        cl.load_data(train)


@pytest.mark.parametrize("library", [transforms, v2])
def test_held_out_images_are_scored_without_the_random_steps(library):
    before = [transforms.ToPILImage(), library.RandomInvert(1)]
    after = [transforms.ToTensor(), transforms.Normalize([0.4], [0.2])]
    random = [library.RandomResizedCrop(12), library.RandomCrop(10, 2), library.RandomHorizontalFlip()]
    random += [library.RandAugment(), library.RandomApply([library.ColorJitter(0.5)])]
    fixed = transforms.Compose([*before, transforms.Resize(12), transforms.CenterCrop(10), *after])
    data = cl.load_data(cl.CIFARLoader(IMAGES, LABELS, library.Compose([*before, *random, *after])))
    for split in (data.test, data.partition(0.2)[1]):
        expected = np.stack([fixed(image).permute(1, 2, 0) for image in IMAGES[split.ids]])
        np.testing.assert_allclose(split.take(slice(None)), expected, atol=1e-5)
        assert not np.allclose(split.take(slice(None), seed=0), expected, atol=0.1)


def test_timms_training_transform_is_scored_as_its_own_for_evaluation():
    def dataset(**options):
        steps = [transforms.ToPILImage(), timm.data.create_transform(16, interpolation="bilinear", **options)]
        return cl.CIFARLoader(IMAGES, LABELS, transforms.Compose(steps))

    test = cl.load_data(dataset(is_training=True, auto_augment="rand-m9", re_prob=0.25)).test
    expected = np.stack([dataset(crop_pct=1)[row][0].permute(1, 2, 0) for row in test.ids])
    np.testing.assert_allclose(test.take(slice(None)), expected, atol=1e-5)
