import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.nn.utils import parametrizations, prune

import cifarlab as cl
from cifarlab.models import catalogue
from cifarlab.models.backbones import check_patches, layer_numbers
from cifarlab.models.build import build_model, copied, input_channels

SMALL_VIT = {"depth": 1, "embed_dim": 16, "num_heads": 2}


def small():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(16, 3))


def test_built_in_names_need_no_torch():
    code = (
        "import sys; from cifarlab.models import catalogue as c;"
        "assert c.recipe_for('fast-cnn') == 'cnn' and c.native_size('vit-classic', True) == 224;"
        "assert not {'torch', 'timm'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("recipe", "names"),
    [
        (
            "vit",
            "swin_tiny_patch4_window7_224 beit_base_patch16_224 deit_tiny_patch16_224 eva02_tiny_patch14_224",
        ),
        ("finetune", "repvit_m0_9 resnet18.a1_in1k convnext_atto"),
        ("vit-classic", "vit-classic cifarlab.models.zoo.classic_vit:VIT"),
        (None, "design cells my_vit:Net"),
    ],
)
def test_the_recipe_follows_the_architecture(recipe, names):
    assert {catalogue.recipe_for(name) for name in names.split()} == {recipe}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fast-cn", "Did you mean 'fast-cnn'"),
        ("resnet18.a1", "no such weights"),
        ("local-dir:no", "config.json"),
    ],
)
def test_an_unknown_name_is_refused(name, message):
    with pytest.raises(cl.CifarlabError, match=message):
        catalogue.recipe_for(name)


def write_config(folder, architecture, side, **arguments):
    folder.mkdir(parents=True)
    stated = {"input_size": [3, side, side]}
    config = {"architecture": architecture, "pretrained_cfg": stated, "model_args": arguments}
    (folder / "config.json").write_text(json.dumps(config))


def test_a_folder_is_read_from_its_config():
    write_config(Path("mine"), "vit_tiny_patch16_224", 64, **SMALL_VIT)
    write_config(Path("not-a-vit"), "resnet10t", 96)
    assert (catalogue.recipe_for("local-dir:mine"), catalogue.native_size("local-dir:mine", False)) == (
        "vit",
        64,
    )
    assert catalogue.profile("local-dir:not-a-vit")[1:3] == ("finetune", 96)
    for name in ("local-dir:mine", "local-dir:not-a-vit"):
        assert build_model(name, None, {}, 3, (3, 32, 32), False)(torch.zeros(2, 3, 32, 32)).shape == (2, 3)


def test_a_cached_repository_is_read_from_its_config(monkeypatch):
    repository = Path("hub/models--me--net").absolute()
    write_config(repository / "snapshots/abc", "swin_tiny_patch4_window7_224", 128)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert catalogue.profile("hf-hub:me/net")[1:3] == ("vit", 128)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("swin_tiny_patch4_window7_224", {"embed_dim": 12, "depths": [1, 1, 1, 1]}),
        ("beit_base_patch16_224", SMALL_VIT),
        ("repvit_m0_9", {"depth": [1, 1, 1, 1]}),
    ],
)
def test_timms_families_train_under_their_recipe(name, arguments):
    data = cl.load_data(np.random.default_rng(0).integers(0, 256, (40, 8, 8), np.uint8), np.arange(40) % 2)
    settings = {"model_args": arguments, "pretrained": False, "image_size": 64, "steps": 2}
    assert (
        cl.train(data, catalogue.recipe_for(name), model=name, progress=False, **settings).status
        == "finished"
    )


def pruned():
    model = small()
    prune.l1_unstructured(model[0], "weight", 0.5)
    return model


def normed(norm):
    model = small()
    norm(model[0])
    model(torch.ones(2, 3, 4, 4))
    return model


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.jit.script(small()),
        lambda: nn.Sequential(torch.jit.trace(small(), torch.ones(2, 3, 4, 4))),
        pruned,
        partial(normed, nn.utils.weight_norm),
        partial(normed, nn.utils.spectral_norm),
        partial(normed, parametrizations.weight_norm),
    ],
)
def test_a_copy_trains_apart_from_its_original(make):
    model = make()
    *_, frozen = model.parameters()
    frozen.requires_grad = False
    twin, images = copied(model), torch.randn(2, 3, 4, 4)
    torch.testing.assert_close(twin(images), model(images))
    twin(images).square().sum().backward()
    assert [p.grad is not None for p in twin.parameters()] == [p.requires_grad for p in model.parameters()]
    assert all(p.grad is None for p in model.parameters())
    assert sorted(layer_numbers(twin).values())[-3:] == [0, 1, 1]


def test_library_builders_get_the_classes_and_other_factories_do_not():
    def mine(**kwargs):
        assert not kwargs
        return small()

    builder = torchvision.models.squeezenet1_1
    for source in (builder, partial(builder, dropout=0.1), partial(timm.create_model, "test_resnet"), mine):
        shape = (3, 4, 4) if source is mine else (3, 32, 32)
        assert build_model("a:b", source, {}, 3, shape, False)(torch.zeros(2, *shape)).shape == (2, 3)


def test_input_channels():
    assert input_channels(timm.create_model("vit_tiny_patch16_224", **SMALL_VIT)) == 3
    assert input_channels(timm.create_model("test_resnet", in_chans=1)) == 1
    assert input_channels(nn.Sequential(nn.Flatten(), nn.Linear(4, 2))) is None
    assert input_channels(nn.Sequential(nn.LazyConv2d(4, 3), nn.Conv2d(4, 4, 3))) is None


def test_a_norm_has_the_depth_of_the_layer_before_it():
    assert list(layer_numbers(small()).values()) == [0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    "make",
    [
        lambda side: build_model("vit_base_patch32_224", None, SMALL_VIT, 2, (3, side, side), False),
        lambda side: nn.Sequential(torchvision.models.VisionTransformer(side, 32, 1, 2, 16, 16)),
    ],
)
def test_a_single_patch_is_refused(make):
    check_patches(make(64))
    with pytest.raises(cl.CifarlabError, match="patches.*image_size"):
        check_patches(make(32))
