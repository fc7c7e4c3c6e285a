import copy
import functools
import re

import numpy as np
import pytest
import torch
from own_code import TINY_VIT, Mlp, same_weights
from torch import nn
from torch.nn import functional
from torchvision.transforms import v2

import cifarlab as cl
from cifarlab.stored import checkpoint
from cifarlab.training import pace
from cifarlab.training.hardware import Hardware

PLAIN = {"normalize": "none", "precision": "float32", "schedule": "constant", "warmup": 0, "device": "cpu"}
EXACT_MLP = {"model": Mlp, "model_args": {"dropout": 0.0, "norm": False}}


def tensors(split):
    return torch.tensor(split.images).permute(0, 3, 1, 2) / 255, torch.tensor(split.labels)


def noise(count, classes=2, shape=(8, 8)):
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (count + 10, *shape), dtype=np.uint8)
    labels = np.arange(count + 10) % classes
    return images[:count], labels[:count], images[count:], labels[count:]


def test_the_cnn_recipe_learns_digits(digits):
    run = cl.train(digits, "cnn", progress=False)
    assert run.test().accuracy > 0.9
    assert run.validate().accuracy == pytest.approx(run.history["val_accuracy"].max())


@pytest.mark.parametrize("accumulate", [1, 3])
def test_steps_match_a_plain_torch_loop(digits, accumulate):
    settings = {
        "optimizer": "AdamW",
        "lr": 0.01,
        "grad_clip": 0.1,
        "label_smoothing": 0.1,
        "ema": 0.5,
        "epochs": 12,
    }
    run = cl.Run(
        digits, batch_size=1500 // accumulate, accumulate=accumulate, **settings, **EXACT_MLP, **PLAIN
    )
    model, average = copy.deepcopy(run.model), copy.deepcopy(run.model)
    (x, y), (val_x, val_y) = map(tensors, digits.partition(0.1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for step in run.steps():
        outputs = model(x)
        loss = functional.cross_entropy(outputs, y, label_smoothing=0.1)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        decay = min(0.5, step.step / (step.step + 9))
        for kept, new in zip(average.parameters(), model.parameters(), strict=True):
            kept.data = decay * kept.data + (1 - decay) * new.data
        val_loss = functional.cross_entropy(average(val_x), val_y, label_smoothing=0.1)
        assert step.loss == pytest.approx(loss.item(), abs=1e-4)
        assert step.row["train_loss"] == pytest.approx(loss.item(), abs=1e-4)
        assert step.row["train_accuracy"] == pytest.approx(
            (outputs.argmax(1) == y).float().mean().item(), abs=2e-3
        )
        assert step.row["val_loss"] == pytest.approx(val_loss.item(), abs=1e-4)
    assert step.step == 12


def test_training_accuracy_under_mixup_is_weighted_by_the_share(digits):
    def echo(num_classes):
        model = nn.Sequential(nn.Flatten(), nn.Linear(64, num_classes))
        model[1].weight.data = torch.eye(num_classes, 64)
        model[1].bias.data.zero_()
        return model

    labels = np.arange(200) % 10
    images = (np.eye(64)[labels] * 255).astype(np.uint8).reshape(-1, 8, 8)
    data = cl.load_data(images, labels, images[:10], labels[:10], flip=False)
    run = cl.train(
        data, model=echo, mixup=1000.0, lr=1e-12, epochs=1, val_fraction=0, progress=False, **PLAIN
    )
    # Each blend is about half and half, and one pair in ten shares its class.
    assert run.history["train_accuracy"][0] == pytest.approx(0.55, abs=0.05)


@pytest.mark.parametrize(("count", "batch_size"), [(65, 64), (40, 128), (5, 2)])
def test_awkward_sizes_train_and_nothing_is_dropped(count, batch_size):
    data = cl.load_data(*noise(count))
    run = cl.train(data, model=Mlp, batch_size=batch_size, val_fraction=0, epochs=2, progress=False)
    assert run.status == "finished" and run.best["epoch"] == 2 and run.val_accuracy is None
    assert len(run.test().probabilities) == 10


def test_a_class_with_one_example_trains():
    x, y, *test = noise(60)
    y[0] = 2
    run = cl.train(cl.load_data(x, y, *test), model=Mlp, epochs=1, progress=False)
    assert 2 in run.data.partition(0.1)[0].labels and run.test().probabilities.shape == (10, 3)


@pytest.mark.parametrize("shape", [(8, 8), (28, 28), (32, 32, 3), (20, 36, 3)])
@pytest.mark.parametrize(
    "settings",
    [{"recipe": "cnn"}, {"recipe": "simple-cnn"}, TINY_VIT, {"model": "test_resnet", "pretrained": False}],
    ids=["cnn", "simple-cnn", "vit", "resnet"],
)
def test_every_model_takes_any_size_channels_and_classes(shape, settings):
    run = cl.train(cl.load_data(*noise(30, 3, shape)), epochs=1, progress=False, **settings)
    probabilities = cl.open_run(run.name, data=run.data).test().probabilities
    assert probabilities.shape == (10, 3)
    np.testing.assert_allclose(probabilities.sum(1), 1, rtol=1e-5)


def test_the_best_weights_are_kept_and_patience_ends_the_run():
    run = cl.train(cl.load_data(*noise(300)), model=Mlp, epochs=50, patience=3, lr=0.02, progress=False)
    history = run.history
    assert run.status == "stopped early" and len(history) == run.best["epoch"] + 3
    assert run.validate().accuracy == pytest.approx(history["val_accuracy"].max())
    assert not torch.equal(
        run.model.layers[1].weight, checkpoint.load_state(run.store)["model"]["layers.1.weight"]
    )
    assert len(run.extend(1, progress=False).history) == len(history) + 1


def test_a_loss_that_turns_nan_stops_the_run(digits):
    def spoils(outputs, labels):
        loss = functional.cross_entropy(outputs, labels)
        return loss + (torch.nan if loss < 1 else 0)

    for _ in range(2):
        with pytest.raises(cl.DivergedError, match="NaN.*lower lr"):
            cl.train(digits, model=Mlp, loss=spoils, name="nan", progress=False)
    run = cl.open_run("nan")
    assert run.status == "diverged" and np.isfinite(run.history["train_loss"]).all()


@pytest.mark.parametrize(
    "own",
    [
        {"loss": nn.CrossEntropyLoss(weight=torch.linspace(1, 2, 10))},
        {"loss": "MultiMarginLoss", "loss_args": {"margin": 2}},
        {"optimizer": torch.optim.RMSprop},
        {"optimizer": "muon"},
        {"augment": lambda images: images + 0.1 * torch.randn_like(images) * np.random.rand()},  # noqa: NPY002
        {"augment": v2.MixUp(num_classes=10)},
    ],
)
def test_own_parts_take_effect_and_repeat(digits, own):
    settings = {"model": Mlp, "epochs": 3, "device": "cpu", "progress": False}
    first, second = (cl.train(digits, name=name, **settings, **own) for name in "ab")
    assert same_weights(first.model, second.model) and first.val_accuracy > 0.3
    assert not same_weights(first.model, cl.train(digits, **settings).model)


def test_a_rate_fixed_in_the_users_optimiser_is_the_one_recorded(digits):
    optimizer = functools.partial(torch.optim.SGD, lr=0.25)
    assert (
        cl.train(digits, model=Mlp, optimizer=optimizer, epochs=1, progress=False, **PLAIN).best["lr"] == 0.25
    )


def test_a_model_that_gives_probabilities_is_not_softmaxed_twice(digits):
    def with_softmax(num_classes, **arguments):
        model = nn.Sequential(Mlp(num_classes, **arguments), nn.Softmax(1))
        model.gives_probabilities = True
        return model

    settings = EXACT_MLP | PLAIN | {"epochs": 3, "progress": False}
    plain, soft = (cl.train(digits, **settings | {"model": model}) for model in (Mlp, with_softmax))
    assert soft.best["val_loss"] == pytest.approx(plain.best["val_loss"], abs=1e-3)


def test_a_torch_schedule_gives_its_rates(digits):
    schedule = {"schedule": "MultiStepLR", "schedule_args": {"milestones": [1, 3], "gamma": 0.1}}
    run = cl.train(digits, model=Mlp, epochs=4, lr=0.1, limit=100, progress=False, **schedule)
    assert run.history["lr"].tolist() == pytest.approx([0.1, 0.01, 0.01, 0.001])


def test_logged_values_reach_the_history_as_means(digits):
    run = cl.Run(digits, model=Mlp, epochs=2, batch_size=500)
    state = torch.get_rng_state()
    for step in run.steps():
        assert torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
        run.log(where=step.step, norm=run.model.layers[1].weight.norm())
    assert cl.open_run(run.name).history["where"].tolist() == [2, 5]
    assert run.store.history_file.read_text().splitlines()[0].endswith("lr,seconds,where,norm")
    assert torch.equal(state, torch.get_rng_state())


def test_looking_at_the_model_in_evaluation_mode_changes_nothing(digits):
    run = cl.Run(digits, name="watched", model=Mlp, epochs=1, device="cpu")
    for _ in run.steps():
        run.model.eval()
    assert same_weights(
        run.model, cl.train(digits, name="plain", model=Mlp, epochs=1, device="cpu", progress=False).model
    )


def test_the_validation_split_ignores_the_seed(digits):
    runs = [cl.train(digits, model=Mlp, epochs=1, seed=seed, progress=False) for seed in (0, 1)]
    np.testing.assert_array_equal(*(run.validate().examples.ids for run in runs))
    assert not same_weights(runs[0].model, runs[1].model)


def test_a_probe_computes_features_once_and_moves_only_the_head(digits):
    run = cl.Run(digits, "probe", limit=200, epochs=3, **TINY_VIT)
    before, passes = copy.deepcopy(run.model).cpu().state_dict(), []
    run.model.patch_embed.register_forward_hook(lambda _, inputs, __: passes.append(len(inputs[0])))
    after = run.fit(progress=False).model.state_dict()
    assert sum(passes) < 250
    assert {key for key in before if not torch.equal(before[key], after[key])} == {"head.weight", "head.bias"}


def test_a_long_run_says_so_and_names_a_quicker_recipe(digits, capsys, monkeypatch):
    monkeypatch.setattr(pace, "PACE_KNOWN_AFTER_SECONDS", 0.01)
    for step in cl.Run(digits, model=Mlp, epochs=10**8).steps():
        if step.step == 300:
            break
    assert len(re.findall(r"hours.*--recipe cnn", capsys.readouterr().err)) == 1
    monkeypatch.setattr(pace, "LONG_RUN_SECONDS", 0)
    next(cl.Run(digits, "probe", device="cpu", **TINY_VIT).steps())
    assert "--recipe cnn" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": nn.Linear(5, 10)}, r"cannot take images of shape \(1, 8, 8\)"),
        ({"model": Mlp(num_classes=3)}, r"needs \(2, 10\)"),
        ({"model": Mlp, "model_args": {"widht": 3}}, "model_args.*widht"),
        ({"model": "resnet81"}, "Did you mean 'resnet"),
        ({"model": "no_such_file:Net"}, "cannot be imported"),
        ({"model": Mlp, "optimizer": torch.optim.SGD(Mlp().parameters())}, "already bound"),
        ({"model": Mlp, "loss": "MSELoss"}, "cannot compare 10 outputs with class numbers"),
        ({"model": Mlp, "optimizer": "LBFGS"}, "closure"),
        ({"model": Mlp, "batch_size": 1}, "at least 2"),
        ({"recipe": "cnn", "model_args": {"widths": 64}}, "do not suit fast-cnn"),
        ({"recipe": "probe", "mixup": 0.2}, "mixup cannot be used"),
        ({"model": Mlp, "schedule": "cosin"}, "Did you mean 'cosine'"),
        ({"model": Mlp, "device": "tpu"}, "this machine has only"),
        ({"model": "test_vit.r160_in1k"}, "could not be downloaded.*--recipe cnn"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_run(digits, project, settings, message):
    with pytest.raises(cl.CifarlabError, match=message):
        cl.train(digits, **settings)
    assert not list(project.iterdir())


@pytest.mark.parametrize(
    ("instructions", "bfloat16", "expected"),
    [("AVX2", True, "float32"), ("AVX512", False, "float32"), ("DEFAULT", False, "float32")],
)
def test_a_cpu_without_bfloat16_uses_float32(monkeypatch, instructions, bfloat16, expected):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instructions)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: bfloat16)
    assert Hardware.choose("cpu").precision == expected


@pytest.mark.parametrize(("major", "expected"), [(6, "float32"), (7, "float16"), (8, "bfloat16")])
def test_precision_follows_the_gpu(monkeypatch, major, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (major, 5))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["compute_60"])
    assert Hardware.choose("cuda:0").precision == expected


def test_mps_gets_blocking_transfers_and_no_float64(monkeypatch):
    class Probe:
        def to(self, device, non_blocking):
            return non_blocking

    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    hardware = Hardware.choose("mps")
    assert hardware.precision == "float32" and hardware.upload(Probe()) is False
    with pytest.raises(cl.CifarlabError, match="MPS lacks"):
        Hardware.choose("mps", "float64")
