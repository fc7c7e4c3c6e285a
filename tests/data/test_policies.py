"""The named policies, with torchvision as the oracle."""

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision import transforms
from torchvision.transforms import autoaugment, functional

import cifarlab as cl
from cifarlab.checking import checked
from cifarlab.data.policies.policy import policies_for
from cifarlab.data.policies.tables import NAMES, apply_operations
from cifarlab.data.split import Split
from cifarlab.experiment import Experiment
from cifarlab.policy_names import POLICIES, policy_text

SHAPES = [(32, 32, 3), (28, 28, 1), (21, 40, 3)]
EVERY_NAME = [kind.names[0] for kind in POLICIES]


def pictures(count, shape):
    """Noise of many contrasts, down to none."""
    random = np.random.default_rng(0)
    spread = np.resize([255, 90, 20, 0], count)[:, None, None, None]
    return torch.from_numpy((random.random((count, *shape)) * spread + (255 - spread) // 3).astype(np.uint8))


def policy(text, shape):
    return policies_for(text, Split(pictures(1, shape).numpy()))[0]


def by_torchvision(image, steps):
    image = image.permute(2, 0, 1)
    for operation, magnitude in steps:
        nearest = transforms.InterpolationMode.NEAREST
        image = autoaugment._apply_op(image, NAMES[int(operation)], float(magnitude), nearest, None)
    return image.permute(1, 2, 0)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", NAMES)
def test_each_operation_matches_torchvision_at_every_magnitude(name, shape):
    levels, signed = transforms.TrivialAugmentWide()._augmentation_space(31).get(name, (torch.zeros(()), 0))
    magnitudes = np.resize(levels.numpy(), 31) * np.resize([1, -1 if signed else 1], 31)
    images = pictures(31, shape)
    drawn = np.column_stack([np.full(31, NAMES.index(name)), magnitudes])[:, None]
    wanted = torch.stack([by_torchvision(*each) for each in zip(images, drawn, strict=True)])
    gaps = (apply_operations(images, drawn).int() - wanted).abs()
    if name in ("ShearX", "ShearY", "Rotate"):  # A source midway between two pixels may round either way.
        assert (gaps > 0).float().mean() < 0.003
    else:
        assert gaps.max() <= (name in ("Brightness", "Color", "Contrast", "Sharpness"))


def test_each_image_gets_its_own_operations_in_turn():
    images, chosen = pictures(120, SHAPES[2]), policy("randaugment(n=3, m=17)", SHAPES[2])
    drawn = chosen.draw(np.random.default_rng(0), 120)
    wanted = torch.stack([by_torchvision(*each) for each in zip(images, drawn, strict=True)])
    assert ((chosen.apply(images, drawn).int() - wanted).abs() > 2).float().mean() < 0.003
    assert torch.equal(images, pictures(120, SHAPES[2]))


@pytest.mark.parametrize(
    ("text", "theirs"),
    [
        ("trivialaugment", transforms.TrivialAugmentWide()),
        ("randaugment(3, 14)", transforms.RandAugment(3, 14)),
        ("autoaugment", transforms.AutoAugment(transforms.AutoAugmentPolicy.CIFAR10)),
    ],
)
def test_operations_strengths_and_signs_are_drawn_as_torchvision_draws_them(text, theirs, monkeypatch):
    made = []
    monkeypatch.setattr(autoaugment, "_apply_op", lambda _, *step, **__: made.append(step[:2]))
    torch.manual_seed(0)
    for _ in range(count := 2500):
        theirs(torch.zeros(3, 32, 48, dtype=torch.uint8))
    drawn = policy(text, (32, 48, 3)).draw(np.random.default_rng(0), 10 * count).reshape(-1, 2)
    for place, name in enumerate(NAMES[1:], 1):
        wanted, own = [m for each, m in made if each == name], drawn[drawn[:, 0] == place, 1]
        assert abs(len(own) / 10 - len(wanted)) <= 4 * len(wanted) ** 0.5
        assert set(wanted) <= set(own)
        assert not wanted or ks_2samp(own, wanted, method="asymp").pvalue > 1e-3


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("text", "oracle", "gap"),
    [
        ("resized_crop", lambda image, box: functional.resized_crop(image, *box, image.shape[1:]), 1),
        ("rotation(180)", functional.rotate, 0),
        ("vertical_flip", lambda image, flips: functional.vflip(image) if flips else image, 0),
        ("erasing(value=1)", lambda image, box: functional.erase(image, *box, 255), 0),
    ],
)
def test_the_single_changes_match_torchvision(text, oracle, gap, shape):
    images, chosen = pictures(24, shape), policy(text, shape)
    drawn = chosen.draw(np.random.default_rng(0), 24)
    wanted = torch.stack(list(map(oracle, images.permute(0, 3, 1, 2), drawn.tolist()))).permute(0, 2, 3, 1)
    assert not torch.equal(wanted, images)
    assert ((chosen.apply(images, drawn).int() - wanted).abs() > gap).float().mean() < 1e-3


@pytest.mark.parametrize(
    ("text", "theirs", "arguments"),
    [
        ("resized_crop", transforms.RandomResizedCrop, ((0.08, 1), (3 / 4, 4 / 3))),
        ("resized_crop((0.9, 1), (0.5, 1))", transforms.RandomResizedCrop, ((0.9, 1), (0.5, 1))),
        ("erasing(1, ratio=(1, 3))", transforms.RandomErasing, ((0.02, 0.33), (1, 3), [0.0])),
    ],
)
def test_boxes_are_drawn_as_torchvision_draws_them(text, theirs, arguments):
    torch.manual_seed(0)
    wanted = np.array([theirs.get_params(torch.zeros(1, 30, 44), *arguments)[:4] for _ in range(600)])
    drawn = policy(text, (30, 44, 1)).draw(np.random.default_rng(0), 5000)
    assert ks_2samp(drawn, wanted, method="asymp").pvalue.min() > 1e-3


@pytest.mark.parametrize("name", EVERY_NAME)
@pytest.mark.parametrize("shape", [(2, 2, 1), (8, 5, 3)])
def test_no_policy_reads_a_value_from_the_device(name, shape):
    chosen, images = policy(name, shape), pictures(200, shape)
    drawn = chosen.draw(np.random.default_rng(0), 200)
    changed = chosen.apply(images.to("meta"), drawn)  # It has no values to read.
    assert (changed.shape, changed.dtype) == (images.shape, torch.uint8)
    assert torch.equal(chosen.apply(images, drawn)[7:9], chosen.apply(images[7:9], drawn[7:9]))


@pytest.mark.parametrize(
    "given",
    [
        "RandAugment(N=2, M=14) + random erasing",
        "rand-augment(magnitude=14), erasing(p=0.5)",
        ["randaugment(2, 14)", "erasing"],
        {"randaugment": {"m": 14}, "erasing": None},
        [{"name": "randaugment", "m": 14}, {"erasing": True}],
        '{"randaugment": {"m": 14}, "erasing": null}',
    ],
)
def test_spellings_are_one_setting(given):
    assert policy_text(given) == "randaugment(m=14)+erasing"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("trivalaugment", "Did you mean 'trivialaugment'"),
        ("horizontal_flip", "give flip=True"),
        ("rotation+cutout(8)", "give cutout=8"),
        ("rotation(degres=3)", "Did you mean 'degrees'"),
        ("randaugment(m=31)", "m is 31"),
        ("erasing(scale=(0.5, 0.1))", "lower end first"),
        ("rotation(3, degrees=4)", "each once"),
        ("trivialaugment(3)", "no arguments"),
        ("__import__('os').getcwd()", "Give names"),
        (["erasing", print], "one torchvision Compose"),
        ("erasing+" * 17 + "erasing", "16 at most"),
    ],
)
def test_a_bad_policy_is_refused_by_name(given, message):
    with pytest.raises(cl.CifarlabError, match=message):
        checked(Experiment, {"augment": given})
