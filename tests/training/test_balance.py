import json

import numpy as np
import pytest
import torch
from own_code import Mlp
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn import functional

import cifarlab as cl
from cifarlab.training.balance import BalancedLoss
from cifarlab.training.techniques.first_weights import fit_head

QUICK = {"epochs": 4, "lr": 0.02, "device": "cpu"}


def linear(num_classes=2):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, num_classes))


def with_softmax(num_classes=2):
    return nn.Sequential(linear(num_classes), nn.Softmax(1))


def parts(good, flawed, seed):
    """Noise, with a faint spot on the flawed ones. At best about 84% of each kind can be told."""
    labels = np.repeat([0, 1], [good, flawed])
    images = np.random.default_rng(seed).normal(120, 20, (len(labels), 8, 8, 1))
    images[labels == 1, 3:5, 3:5] += 20
    return images.astype(np.uint8), labels


@pytest.fixture(scope="module")
def skewed():
    return cl.load_data(parts(3000, 200, 0), test=parts(3000, 200, 1), flip=False)


def train(data, **settings):
    return cl.train(data, progress=False, **{"model": linear} | QUICK | settings)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"label_smoothing": 0.3},
        {"mixup": 0.4, "cutmix": 0.2, "accumulate": 2, "batch_size": 64, "ema": 0.9},
        {"model": with_softmax, "val_fraction": 0},
    ],
)
def test_a_rare_class_is_found_by_default(skewed, settings):
    run = train(skewed, **settings)
    assert run.test().per_class["accuracy"].min() > 0.7
    assert run.settings["balance"] is True
    assert run.settings["metric"] == (None if "val_fraction" in settings else "balanced_accuracy")


def test_without_balance_it_is_missed_and_nothing_hides_that(skewed):
    plain, balanced = train(skewed, balance=False, name="plain"), train(skewed, name="balanced")
    report = plain.test()
    assert report.accuracy > 0.93 and report.per_class["accuracy"][1] < 0.45
    assert report.headline.startswith(f"plain: test balanced accuracy {report.balanced_accuracy:.2%} (95%")
    assert f"balanced accuracy {plain.best['val_balanced_accuracy']:.2%}" in str(plain)
    assert f"test balanced accuracy {report.balanced_accuracy:.2%}" in plain._repr_html_()
    assert cl.runs().set_index("name").test_balanced_accuracy["plain"] == report.balanced_accuracy
    for split, alone in (("validation", plain.validate()), ("test", report)):
        row = cl.compare([plain, balanced], split=split).table.loc["plain"]
        assert row.balanced_accuracy == pytest.approx(alone.balanced_accuracy)
        assert (row.low, row.high) == pytest.approx(alone.intervals["balanced_accuracy"])


def test_every_way_to_use_a_balanced_run_agrees_and_is_calibrated(skewed):
    run, images = train(skewed, label_smoothing=0.2, precision="float32"), skewed.test.images
    report, table = run.test(), run.predict(images)
    exported = torch.export.load(run.export("model.pt2")).module()(torch.tensor(images))
    answers = run.model(run.preprocess(images)).argmax(1).tolist()
    assert answers == report.predicted.tolist() == table.label.tolist() == exported.argmax(1).tolist()
    np.testing.assert_allclose(exported.detach(), report.probabilities, atol=1e-4)
    assert report.calibration_error < 0.05


def own_step(model, batch):
    return functional.cross_entropy(model(batch.images), batch.labels)


def step_with_the_runs_loss(model, batch):
    return batch.loss(model(batch.images))


OWN = [{"loss": functional.cross_entropy}, {"loss_args": {"weight": [1, 15]}}, {"step": own_step}]


@pytest.mark.parametrize("settings", OWN)
def test_the_users_own_loss_or_step_is_left_alone(skewed, settings):
    chosen = cl.Run(skewed, model=linear, **settings).settings
    assert (chosen["balance"], chosen["metric"]) == (False, None)
    with pytest.raises(cl.CifarlabError, match="balance is True, but"):
        cl.Run(skewed, model=linear, balance=True, **settings)


def test_a_step_that_uses_the_runs_loss_can_be_balanced(skewed):
    run = train(skewed, step=step_with_the_runs_loss, balance=True)
    assert run.history.val_loss.tolist() == pytest.approx(train(skewed).history.val_loss.tolist())


@pytest.mark.parametrize(("common", "is_balanced"), [(59, False), (60, True)])
def test_the_choice_goes_by_the_whole_training_split(common, is_balanced):
    data = cl.load_data(parts(common, 20, 0), test=parts(5, 5, 1))
    for settings in ({}, {"limit": 9}, {"val_fraction": 0.5}, {"metric": "auc"}):
        assert cl.Run(data, model=Mlp, **settings).settings["balance"] is is_balanced
    assert cl.Run(data, "vit-classic", model=Mlp, image_size=8).settings["balance"] is False


def test_the_same_call_and_the_settings_find_the_run_again(skewed):
    run = train(skewed, model=Mlp, epochs=1)
    again = [
        train(skewed, model=Mlp, epochs=1),
        cl.Run(skewed, **run.settings),
        cl.Run(skewed, config=run.save_config("run.yaml")),
    ]
    assert {each.name for each in again} == {run.name}
    assert train(skewed, model=Mlp, epochs=1, balance=False).name != run.name


def as_format_one(path, *added):
    """Take out of a run's or a search's record what format 1 lacked."""
    record = json.loads(path.read_text())
    del (record.get("plan") or record)["settings"]["balance"]
    record.get("data", {}).get("reading", {}).pop("fit", None)
    path.write_text(json.dumps({key: record[key] for key in record if key not in added} | {"format": 1}))


def test_a_run_of_format_one_stays_unbalanced_and_uncalibrated(skewed):
    settings = {"model": "simple-cnn", "limit": 400, "epochs": 1, "device": "cpu"}
    made = cl.Run(skewed, balance=False, **settings)
    as_format_one(made.store.folder / "run.json", "class_counts")
    run = cl.train(skewed, progress=False, **settings)
    assert (run.name, run.settings["balance"], run.settings["metric"]) == (made.name, False, None)
    assert run.loop.record.made_in_format == 1 and run.predictor.temperature == 1
    assert cl.Run(skewed, balance=True, **settings).name != run.name


def test_a_search_of_format_one_goes_on_unbalanced(skewed):
    settings = {"recipe": "simple-cnn", "lr": [0.01, 0.02], "limit": 200, "epochs": 1, "progress": False}
    made = cl.search(skewed, balance=False, trials=1, **settings)
    as_format_one(made.folder.folder / "study.json", "balancing", "metric")
    study = cl.search(skewed, trials=2, **settings)
    assert (study.name, len(study.trials)) == (made.name, 2)
    assert "val_balanced_accuracy" not in study.trials and study.settings(1)["balance"] is False


def test_a_search_makes_one_choice_and_ranks_by_it(skewed):
    settings = {"model": Mlp, "limit": 400, "epochs": 1, "trials": 2, "device": "cpu", "progress": False}
    study = cl.search(skewed, lr=[0.01, 0.02], **settings)
    assert study.best.settings["balance"] is True
    assert study.best.best["val_balanced_accuracy"] == study.trials.val_balanced_accuracy.max()
    both = cl.search(skewed, balance=[True, False], **settings)
    assert both.trials.val_balanced_accuracy.notna().all()
    mixed = cl.search(skewed, loss=["cross-entropy", "MultiMarginLoss"], **settings)
    assert [cl.Run(skewed, **mixed.settings(number)).settings["balance"] for number in (0, 1)] == [False] * 2
    with pytest.raises(cl.CifarlabError, match="folds is given"):
        cl.search(skewed, lr=[0.01, 0.02], folds=3, **settings)


@pytest.mark.parametrize("settings", [{"fold": 0}, {"folds": 3, "fold": 3}, {"folds": 3, "patience": 2}])
def test_settings_that_a_fold_cannot_have_are_refused(digits, settings):
    with pytest.raises(cl.CifarlabError, match="folds"):
        cl.Run(digits, "cnn", **settings)


def test_the_loss_is_plain_cross_entropy_for_even_classes():
    outputs, labels = torch.randn(6, 3, generator=torch.Generator().manual_seed(0)), torch.arange(6) % 3
    for targets in (labels, outputs.flip(0).softmax(1)):
        expected = functional.cross_entropy(outputs, targets, label_smoothing=0.2)
        torch.testing.assert_close(BalancedLoss([7, 7, 7], 0.2)(outputs, targets), expected)


def test_a_fitted_head_decides_as_a_balanced_regression_does_and_never_names_an_absent_class():
    labels = np.repeat([0, 1], [1500, 100])
    features = np.random.default_rng(0).normal(1.5 * labels[:, None], 1, (len(labels), 2))
    fit_head(head := nn.Linear(2, 3), torch.tensor(features), torch.tensor(labels), 0.0, [1500, 100, 0])
    answers = head(torch.tensor(features).float()).argmax(1).numpy()
    expected = LogisticRegression(class_weight="balanced").fit(features, labels).predict(features)
    assert (answers == expected).mean() > 0.97 and 2 not in answers
