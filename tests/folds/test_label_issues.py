import io
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score
from torch import nn

import cifarlab as cl


def linear(num_classes, input_shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(np.prod(input_shape), num_classes))


TRAINED = {"model": linear, "folds": 2, "epochs": 5, "lr": 0.05, "progress": False}
TINY_VIT = {"embed_dim": 96, "depth": 1, "num_heads": 1, "patch_size": 4}


@pytest.fixture(scope="module")
def noisy(digits):
    """Digits with a validation split and named classes, a tenth of them wrong."""
    rng, images, truth = np.random.default_rng(0), digits.train.images[:900], digits.train.labels[:900]
    wrong = rng.random(900) < 0.1
    names = np.array([f"<b>{digit}" for digit in range(10)])
    labels = names[(truth + wrong * rng.integers(1, 10, 900)) % 10]
    test = digits.test.images, names[digits.test.labels]
    return (
        cl.load_data(images[:700], labels[:700], val=(images[700:], labels[700:]), test=test),
        wrong,
        names[truth],
    )


def rows(issues):
    return issues["id"] + 700 * (issues["split"] == "val")


@pytest.mark.parametrize("options", [{}, TRAINED])
def test_flipped_labels_come_first_and_nothing_is_stored(noisy, options, project):
    data, wrong, truth = noisy
    issues = cl.label_issues(data, **options)
    assert sorted(rows(issues)) == list(range(900)) and issues["score"].is_monotonic_decreasing
    assert average_precision_score(wrong[rows(issues)], issues["score"]) > 0.9
    assert (issues["suggested"] == truth[rows(issues)])[:50].mean() > 0.8
    assert not list(project.iterdir())


def test_a_backbone_takes_grey_images(noisy):
    data, wrong, _ = noisy
    options = {"model": "vit_tiny_patch16_224", "model_args": TINY_VIT, "pretrained": False, "image_size": 8}
    issues = cl.label_issues(data, **options)
    assert average_precision_score(wrong[rows(issues)], issues["score"]) > 3 * wrong.mean()


def test_copies_do_not_vouch_for_each_other():
    rng = np.random.default_rng(0)
    images, labels = rng.integers(0, 256, (60, 12, 12), np.uint8), np.arange(60) % 2
    data = cl.load_data(images.repeat(5, 0), labels.repeat(5), val=(images, labels))
    trained = cl.train(data, **TRAINED)
    for issues in (cl.label_issues(data), cl.label_issues(trained)):
        assert (issues["label"] == issues["suggested"]).groupby(issues["split"]).mean().max() < 0.75


def test_it_is_a_dataframe_that_shows_pictures(noisy):
    issues = cl.label_issues(noisy[0])
    assert list(issues)[:4] == ["id", "label", "suggested", "score"]
    some = issues[issues["split"] == "val"].head(3)
    assert some._repr_html_().count("<img") == 3 and "<b>" not in some._repr_html_()
    assert "<img" not in issues[["id"]]._repr_html_() + issues.describe()._repr_html_()
    assert len(pd.read_csv(io.StringIO(issues.to_csv()))) == 900
    assert type(pickle.loads(pickle.dumps(some))) is pd.DataFrame


def test_refusals(noisy, monkeypatch):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    with pytest.raises(cl.CifarlabError, match="recipe 'cnn'"):
        cl.label_issues(noisy[0], image_size=28)
    with pytest.raises(cl.CifarlabError, match="no limit"):
        cl.label_issues(noisy[0], limit=100)
    with pytest.raises(cl.CifarlabError, match="Give a recipe"):
        cl.label_issues(noisy[0], epochs=3)
