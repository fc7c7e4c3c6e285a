from itertools import groupby

import numpy as np
import plain_networks as plain
import pytest
import timm
import torch
import torchvision
from torch import nn
from torchvision.transforms import v2

import cifarlab as cl
from cifarlab.models.build import build_model
from cifarlab.models.imagenet_stem import stem_advice
from cifarlab.models.weights import load_start
from cifarlab.resolving import resolve
from cifarlab.training.schedule import Schedule

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
PARAMETERS = {
    "resnet20": 269_722,
    "resnet32": 464_154,
    "resnet56": 853_018,
    "resnet110": 1_727_962,
    "resnet18-cifar": 11_173_962,
    "vgg16-cifar": 14_728_266,
    "wrn-28-10": 36_479_194,
    "wrn-16-4": 2_748_890,
}
WIDE_RATES = [(0.1, 60 * 391), (0.02, 60 * 391), (0.004, 40 * 391), (0.0008, 40 * 391)]


def built(name, classes=10, shape=(3, 32, 32), **arguments):
    torch.manual_seed(0)
    return build_model(name, None, arguments, classes, shape, False)


def trained_looking(model):
    """Its norms are no longer the identity, so a misplaced one shows."""
    for key, tensor in model.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(*((0.5, 1.5) if key.endswith(("weight", "var")) else (-0.2, 0.2)))
    return model.eval()


@pytest.fixture(scope="module")
def pictures():
    images = np.random.default_rng(0).integers(0, 256, (36, 12, 12, 3), np.uint8)
    labels = np.arange(36) % 3
    return cl.load_data(images[:24], labels[:24], test=(images[24:], labels[24:])), images[24:]


@pytest.mark.parametrize(("name", "count"), PARAMETERS.items())
def test_parameter_counts_are_the_papers(name, count):
    assert resolve({"model": name}).recipe == resolve({"recipe": name}).experiment.model == name
    with torch.device("meta"):
        assert sum(weight.numel() for weight in built(name).parameters()) == count


@pytest.mark.parametrize(("name", "layer"), [("resnet20", "layer3.0.conv1"), ("wrn-16-4", "layer1.0.conv1")])
def test_first_weights_go_by_fan_in(name, layer):
    weight = built(name).get_submodule(layer).weight.detach()
    assert float(weight.std()) == pytest.approx((2 / weight[0].numel()) ** 0.5, rel=0.05)


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("resnet32", plain.resnet),
        ("resnet18-cifar", plain.resnet),
        ("wrn-16-4", plain.wide_resnet),
        ("vgg16-cifar", plain.vgg16),
    ],
)
def test_networks_compute_what_the_papers_describe_and_take_any_images(name, oracle):
    model, images = trained_looking(built(name)), torch.randn(2, 3, 32, 32)
    with torch.no_grad():
        torch.testing.assert_close(model(images), oracle(model.state_dict(), images), rtol=1e-4, atol=1e-4)
    for shape in ((1, 5, 7), (4, 70, 45)):
        with torch.device("meta"):
            assert built(name, 7, shape)(torch.empty(2, *shape)).shape == (2, 7)


def rates(recipe, per_epoch=391, **settings):
    experiment = resolve({"recipe": recipe, **settings}).experiment
    total = experiment.steps or experiment.epochs * per_epoch
    schedule = Schedule(experiment, total, per_epoch, ())
    every = (round(schedule.lr(step, experiment.lr), 9) for step in range(total))
    return [(rate, len(list(steps))) for rate, steps in groupby(every)]


def test_schedules_are_the_papers_at_any_length():
    assert rates("resnet20") == [(0.1, 32_000), (0.01, 16_000), (0.001, 16_000)]
    assert rates("resnet110") == [(0.01, 400), (0.1, 31_600), (0.01, 16_000), (0.001, 16_000)]
    assert rates("wrn-28-10") == rates("resnet18-cifar") == WIDE_RATES
    assert rates("vgg16-cifar", 10) == [(0.1, 800), (0.01, 400), (0.001, 400)]
    assert rates("resnet110", 10, epochs=4) == [(0.01, 1), (0.1, 19), (0.01, 10), (0.001, 10)]
    assert resolve({"recipe": "resnet20", "budget": "20h"}).experiment.steps is None
    with pytest.raises(cl.CifarlabError, match="shares of the run"):
        rates("resnet20", schedule_args={"milestones": [60, 120]})


def test_training_is_a_plain_loop_with_everything_decayed(pictures):
    settings = {"model_args": {"depth": 8}, "crop": 0, "flip": False, "precision": "float64", "device": "cpu"}
    run = cl.Run(pictures[0], "resnet20", epochs=4, normalize="none", **settings)
    model = built("resnet20", 3, depth=8).double()
    model.load_state_dict(run.model.state_dict())
    images = torch.from_numpy(run.data.train.take(slice(None))).permute(0, 3, 1, 2).div(255).double()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 3])
    for _ in range(4):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), torch.tensor(run.data.train.labels)).backward()
        optimizer.step()
        schedule.step()
    torch.testing.assert_close(run.fit(False).model.state_dict(), model.state_dict(), rtol=0, atol=1e-7)


def test_other_spellings_of_the_layers_load():
    source = torchvision.models.resnet18(num_classes=10)
    source.conv1, source.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    model, images = built("resnet18-cifar").eval(), torch.randn(2, 3, 16, 16)
    assert load_start(model, trained_looking(source).state_dict(), "a file", None)
    torch.testing.assert_close(model(images), source(images))


@pytest.mark.parametrize(
    "given",
    [
        (MEAN, STD),
        {"std": STD, "mean": MEAN},
        (torch.tensor(MEAN, dtype=torch.float64), np.array(STD)),
        v2.Normalize(MEAN, STD),
        "(.485,.456,.406), (.229,.224,.225)",
        f'{{"mean": {MEAN}, "std": {STD}}}',
    ],
)
def test_normalize_takes_a_mean_and_a_deviation(given):
    assert resolve({"normalize": given}).experiment.normalize == {"mean": MEAN, "std": STD}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        *(
            (bad, "positive deviation")
            for bad in ("imagenet", MEAN, (MEAN, [1, 1]), (0.5, 0), {"mean": 1}, 3)
        ),
        (([0.5, 0.5], [1, 1]), "2 means"),
        (([125, 123, 114], [63, 62, 67]), "by 255"),
    ],
)
def test_other_statistics_are_refused(pictures, given, message):
    with pytest.raises(cl.CifarlabError, match=message):
        cl.Run(pictures[0], "resnet20", normalize=given)


def test_only_an_untrained_imagenet_stem_on_small_images_gets_advice():
    images, sizes = torch.zeros(2, 3, 32, 32), {"channels": (8, 8, 8, 8)}
    model = timm.create_model("resnet18", **sizes)
    assert "resnet18-cifar" in stem_advice(nn.Sequential(model), 32, images)
    assert stem_advice(torchvision.models.mobilenet_v3_small(), 32, images)
    assert not stem_advice(model, 160, images)
    assert not stem_advice(trained_looking(timm.create_model("resnet18", **sizes)), 32, images)
    model.conv1, model.maxpool = nn.Conv2d(3, 64, 3, padding=1), nn.Identity()
    assert not stem_advice(model, 32, images)
    assert not stem_advice(built("resnet20"), 32, images)


def test_a_search_validates_although_the_recipe_does_not(pictures):
    fixed = {"recipe": "resnet20", "model_args": {"depth": 8}, "epochs": 1, "normalize": (MEAN, STD)}
    study = cl.search(pictures[0], lr=[0.01, 0.1], trials=2, progress=False, **fixed)
    record = study.folder.run(1).record()
    assert record.data["val_images"] and record.preprocessing["std"] == STD
