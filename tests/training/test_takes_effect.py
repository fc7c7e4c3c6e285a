"""What is accepted takes effect or is refused, and code that works in plain torch works here."""

import copy
import functools

import numpy as np
import pytest
import timm
import torch
from own_code import TINY_VIT, Mlp, same_weights, without_seconds
from torch import nn
from torch.nn import functional
from torchvision.transforms import v2

import cifarlab as cl
from cifarlab.accelerate import allocator

QUICK = {"model": Mlp, "epochs": 2, "limit": 300, "device": "cpu", "precision": "float32", "progress": False}


@pytest.mark.parametrize("loss", [nn.CrossEntropyLoss(), nn.CrossEntropyLoss, functional.cross_entropy])
def test_label_smoothing_reaches_a_loss_of_ones_own(digits, loss):
    own, usual = (cl.train(digits, loss=each, label_smoothing=0.3, **QUICK) for each in (loss, None))
    assert without_seconds(own) == without_seconds(usual) and getattr(loss, "label_smoothing", 0) == 0


@pytest.mark.parametrize(
    "optimizer", ["sgd", "SGD", torch.optim.SGD, functools.partial(torch.optim.SGD, lr=0.003)]
)
def test_layer_decay_slows_the_lower_layers_of_ones_own_model(digits, optimizer):
    moves = []
    for decay in (1, 0.25):
        settings = QUICK | {"steps": 1, "weight_decay": 0, "optimizer": optimizer, "layer_decay": decay}
        run = cl.Run(digits, **{key: value for key, value in settings.items() if key != "progress"})
        before = copy.deepcopy(run.model)
        after = run.fit(progress=False).model
        moves.append([(after.layers[at].weight - before.layers[at].weight).norm().item() for at in (1, 5)])
    assert np.divide(moves[1], moves[0]) == pytest.approx([0.25, 1], rel=1e-2)


@pytest.mark.parametrize(
    ("key", "settings"),
    [
        ("label_smoothing", {"label_smoothing": 0.1, "loss": "MultiMarginLoss"}),
        ("label_smoothing", {"label_smoothing": 0.1, "loss": nn.CrossEntropyLoss(label_smoothing=0.2)}),
        ("label_smoothing", {"label_smoothing": 0.1, "loss": lambda outputs, labels: outputs.sum()}),
        ("momentum", {"momentum": 0.5, "optimizer": "Adagrad"}),
        ("weight_decay", {"weight_decay": 0.1, "optimizer": lambda params, lr: torch.optim.SGD(params, lr)}),
        ("lr", {"lr": 0.1, "optimizer_args": {"lr": 0.2}}),
        ("warmup", {"warmup": 0.2, "schedule": "one-cycle"}),
        ("schedule_args", {"schedule_args": {"gamma": 0.1}}),
        ("head_first", {"head_first": 100}),
        ("layer_decay", {"model": "fast-cnn", "layer_decay": 0.5}),
        ("start_scale", TINY_VIT | {"recipe": "probe", "start_scale": 0.5}),
        ("normalize", {"normalize": "data", "augment": v2.Normalize([0.3], [0.1])}),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(digits, project, key, settings):
    with pytest.raises(cl.CifarlabError, match=f"^{key} is .*Leave it out"):
        cl.train(digits, **QUICK | settings)
    assert not list(project.iterdir())


def test_a_recipes_setting_that_would_do_nothing_is_dropped_and_the_run_still_repeats(digits):
    run = cl.train(digits, "finetune", **QUICK)
    assert run.settings["head_first"] == 0 and cl.train(digits, "finetune", **QUICK).name == run.name
    assert cl.train(digits, progress=False, **run.settings).name == run.name


def test_a_final_normalize_is_the_runs_normalisation(digits):
    run = cl.train(
        digits,
        augment=v2.Compose([v2.RandomErasing(0.1), v2.Normalize([0.3], [0.1])]),
        **QUICK | {"limit": None},
    )
    expected = (torch.tensor(digits.test.images).permute(0, 3, 1, 2) / 255 - 0.3) / 0.1
    torch.testing.assert_close(cl.open_run(run.name).preprocess(digits.test.images), expected)
    assert run.test().accuracy > 0.7


def plain_mlp():
    return Mlp(norm=False)


class SoftmaxWhenEvaluated(Mlp):
    def forward(self, images):
        return super().forward(images) if self.training else super().forward(images).softmax(1)


@pytest.mark.parametrize("loss", [None, nn.CrossEntropyLoss()])
@pytest.mark.parametrize(
    "model", [lambda: nn.Sequential(plain_mlp(), nn.Softmax(1)), lambda: SoftmaxWhenEvaluated(norm=False)]
)
def test_a_final_softmax_is_found_and_not_applied_twice(digits, model, loss):
    soft, plain = (cl.train(digits, loss=loss, **QUICK | {"model": each}) for each in (model, plain_mlp))
    for column in ("train_loss", "val_loss"):
        assert soft.history[column].tolist() == pytest.approx(plain.history[column].tolist(), abs=1e-3)
    np.testing.assert_allclose(soft.test().probabilities, plain.test().probabilities, atol=1e-3)


class LoRA(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.down, self.up = nn.Linear(inputs, 2, bias=False), nn.Linear(2, outputs, bias=False)

    def forward(self, values):
        return super().forward(values) + 3 * self.up(self.down(values))


def vit(kind):
    model = timm.models.VisionTransformer(8, 4, num_classes=10, embed_dim=16, depth=2, num_heads=2)
    if kind == "lora":
        model.blocks[-1].attn.qkv = LoRA(16, 48)
    if kind == "hook":
        model.blocks[0].register_forward_hook(lambda _, __, tokens: tokens.flip(2))
    if kind == "shared":
        model.blocks = nn.Sequential(*[model.blocks[0]] * 3)
    return model


def cnn(wrap=lambda layer: layer):
    block = wrap(nn.Conv2d(1, 4, 3, padding=1)), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*block, nn.Flatten(), nn.Linear(64, 10))


class ViewsLater(nn.Module):
    """Uses .view only from its third step on, so no check can foresee it."""

    def __init__(self):
        super().__init__()
        self.net = cnn()

    def forward(self, images):
        maps = self.net[:4](images)
        is_late = self.training and self.net[1].num_batches_tracked > 2
        return self.net[5](maps.view(len(maps), -1) if is_late else maps.flatten(1))


MODELS = {
    **{kind: functools.partial(vit, kind) for kind in ("plain", "lora", "hook", "shared")},
    "weight_norm": lambda: cnn(nn.utils.weight_norm),
    "parametrized": lambda: cnn(nn.utils.parametrizations.weight_norm),
    "scripted": lambda: torch.jit.script(cnn()),
    "partly scripted": lambda: cnn(torch.jit.script),
    "view": ViewsLater,
    "timm on grey": lambda: timm.create_model("test_resnet", num_classes=10),
}


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", MODELS)
def test_unusual_models_train_as_in_plain_torch_and_score_alike_everywhere(digits, kind):
    torch.manual_seed(0)
    model, settings = MODELS[kind](), QUICK | {"optimizer": "sgd", "lr": 0.01, "ema": 0.5}
    quick, plain = (
        cl.train(digits, **settings | {"model": model, "fast_paths": fast}) for fast in (True, False)
    )
    assert plain.shortcuts == [] and not same_weights(quick.model, model)
    torch.testing.assert_close(quick.model.state_dict(), plain.model.state_dict(), rtol=1e-3, atol=1e-4)
    assert cl.train(digits, **settings | {"model": model}).name == quick.name

    images, tested = digits.test.images, quick.test().probabilities
    exported = torch.export.load(quick.export("model.pt2")).module()(torch.tensor(images))
    for other in (quick.model(quick.preprocess(images)).softmax(1), exported):
        np.testing.assert_allclose(other.detach(), tested, atol=1e-4)
    np.testing.assert_allclose(quick.predict(images).confidence, tested.max(1), atol=1e-6)


def test_a_run_records_its_shortcuts_and_fast_paths_turns_off_the_allocators_too(digits, monkeypatch):
    asked = []
    monkeypatch.setattr(
        allocator.ctypes,
        "CDLL",
        lambda _: type("C", (), {"mallopt": lambda *call: asked.append(call), "malloc_trim": id}),
    )
    monkeypatch.setattr(allocator.platform, "libc_ver", lambda: ("glibc", ""))
    monkeypatch.setattr(allocator, "sys", type("Linux", (), {"platform": "linux"}))
    monkeypatch.setattr(allocator, "_is_on", False)
    settings = QUICK | TINY_VIT
    cl.train(digits, fast_paths=False, **settings).test()
    assert not asked
    assert "vit-pass" in cl.open_run(cl.train(digits, **settings).name).shortcuts and asked
    assert "channels-last" not in cl.train(digits, **QUICK | {"model": ViewsLater}).shortcuts


def test_a_vit_with_one_patch_is_refused(digits):
    with pytest.raises(cl.CifarlabError, match="patch"):
        cl.train(digits, **QUICK | TINY_VIT | {"image_size": 4})


@pytest.mark.parametrize(
    "key", ["label_smoothing", "weight_decay", "momentum", "warmup", "crop", "head_first"]
)
def test_a_recipes_value_that_was_switched_off_is_another_experiment(digits, key):
    settings = QUICK | TINY_VIT | {"recipe": "finetune", "steps": 1}
    assert cl.train(digits, **settings, **{key: 0}).name != cl.train(digits, **settings).name
