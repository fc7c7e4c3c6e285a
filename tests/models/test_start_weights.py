import argparse
import pickle
from collections import OrderedDict, defaultdict
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn

from cifarlab import CifarlabError
from cifarlab.models.weights import load_start, read_weights


def net(classes=3):
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(16, classes))


def wrapped(**parts):
    return nn.Sequential(OrderedDict(parts))


def read(content, **options):
    torch.save(content, "w.pt", **options)
    return read_weights(Path("w.pt"))


class Config(dict):
    pass


class AttributeDict(dict):
    pass


class Toucher:
    def __reduce__(self):
        return open, ("touched", "w")


@pytest.mark.parametrize(
    "pack",
    [
        lambda w, other: {"net": w, "acc": np.float64(0.5), "confusion": np.eye(2), "folder": Path("a")},
        lambda w, other: {"anything": {"deep": w}, "scores": {"top1": torch.tensor(0.5)}},
        lambda w, other: {"model_ema": other, "model": w, "args": argparse.Namespace(lr=1, out=Path("a"))},
        lambda w, other: {
            "student": w,
            "student_ema": other,
            "opt": {"state": {0: other}, "param_groups": []},
        },
        lambda w, other: {
            "net": w,
            "criterion": other,
            "model": {"depth": 3},
            "log": defaultdict(list, a=[1]),
        },
        lambda w, other: {"state_dict": w, "hyper_parameters": AttributeDict(lr=1), "extra": Toucher()},
        lambda w, other: {"state_dict": w, "settings": Config(lr=1)},
    ],
)
def test_ordinary_checkpoints_are_read(pack):
    weights, allowed = net().state_dict(), set(torch.serialization.get_safe_globals())
    torch.testing.assert_close(read(pack(weights, net().state_dict())), dict(weights))
    assert set(torch.serialization.get_safe_globals()) == allowed
    assert not Path("touched").exists()


def test_the_older_format_is_read_or_its_conversion_is_explained():
    content = {"state_dict": net().state_dict(), "args": argparse.Namespace(lr=1)}
    torch.save({}, "old.pt", _use_new_zipfile_serialization=False)
    try:
        torch.load("old.pt", weights_only=True)
    except pickle.UnpicklingError:  # The newest torch has no safe reader for it.
        with pytest.raises(CifarlabError, match="before torch 1.6.*convert it once"):
            read(content, _use_new_zipfile_serialization=False)
        assert "0.weight" in read(torch.load("w.pt", "cpu", weights_only=False))
    else:
        assert "0.weight" in read(content, _use_new_zipfile_serialization=False)


def test_a_file_without_one_evident_model_is_refused():
    with pytest.raises(CifarlabError, match="'teacher', 'student'"):
        read({"teacher": net().state_dict(), "student": net().state_dict()})
    with pytest.raises(CifarlabError, match="no state dict"):
        read(net())


@pytest.mark.parametrize("classes", [3, 5])
@pytest.mark.parametrize("prefix", ["", "module.", "model._orig_mod.", "net.backbone."])
@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: wrapped(body=model)])
def test_prefixes_and_other_heads(prefix, classes, wrap):
    source, target = net(classes), net()
    weights = {prefix + key: tensor for key, tensor in source.state_dict().items()}
    assert load_start(wrap(target), weights, "w.pt", None) == (classes == 3)
    assert torch.equal(target[0].weight, source[0].weight)
    assert torch.equal(target[3].weight, source[3].weight) == (classes == 3)


def test_a_head_that_is_missing_renamed_or_for_other_classes_stays_fresh():
    source = net()
    renamed = wrapped(backbone=source[:3], classifier=nn.Linear(16, 7))
    for weights, same_classes in ((source[:3], None), (renamed, None), (source, False)):
        target = net()
        fresh = target[3].weight.clone()
        assert not load_start(target, weights.state_dict(), "w.pt", same_classes)
        assert torch.equal(target[0].weight, source[0].weight) and torch.equal(target[3].weight, fresh)


@pytest.mark.parametrize(
    "change",
    [
        lambda w: w.pop("1.weight"),
        lambda w: w.pop("3.bias"),
        lambda w: w.update({"0.weight": torch.ones(4, 1, 3, 3)}),
        lambda w: w.update({"4.weight": torch.ones(3, 3)}),
        lambda w: w.clear(),
    ],
)
def test_anything_else_loads_nothing(change):
    weights, target = net().state_dict(), net()
    before = target[0].bias.clone()
    change(weights)
    with pytest.raises(CifarlabError, match="do not fit"):
        load_start(target, weights, "w.pt", None)
    assert torch.equal(target[0].bias, before)


class HeadFirst(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.out, self.body = nn.Linear(16, classes), net()[:3]

    def forward(self, images):
        return self.out(self.body(images))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        HeadFirst,
        lambda n: torch.jit.script(net(n)),
        lambda n: timm.create_model("deit_tiny_distilled_patch16_224", num_classes=n, depth=1),
        lambda n: timm.create_model("repvit_m0_9", num_classes=n, depth=[1, 1, 1, 1]),
        lambda n: torchvision.models.googlenet(num_classes=n, init_weights=False),
    ],
)
def test_every_layer_that_gives_classes_is_renewed(make):
    source, target = make(5), make(3)
    example = torch.zeros(2, 3, 4, 4) if make is HeadFirst else None
    assert not load_start(target, source.state_dict(), "w.pt", None, example)
    pairs = zip(source.parameters(), target.parameters(), strict=True)
    assert all(torch.equal(old, new) for old, new in pairs if old.shape == new.shape)
    assert target.training
