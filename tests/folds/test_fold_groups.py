import json

import numpy as np
import pytest
import torch
from timm.models import VisionTransformer
from torch import nn

import cifarlab as cl
from cifarlab.training.hardware import Hardware
from cifarlab.training.scorer import Scorer
from cifarlab.training.shared_features import SharedFeatures

QUICK = {"model": "simple-cnn", "epochs": 1, "limit": 150, "progress": False}
TINY_VIT = {"embed_dim": 12, "depth": 1, "num_heads": 1, "patch_size": 4}
PROBE = {"recipe": "probe", "model": "vit_tiny_patch16_224", "model_args": TINY_VIT, "image_size": 8}
PROBE |= {"pretrained": False, "epochs": 1, "limit": 300, "precision": "float32", "progress": False}


def same_weights(one, other):
    return all(map(torch.equal, one.model.state_dict().values(), other.model.state_dict().values()))


def chances(predictor, images):
    return predictor.predict(images, probabilities=True).filter(like="p_").to_numpy()


@pytest.fixture(scope="module")
def group(digits, tmp_path_factory):
    return cl.train(digits, folds=3, name="cv", root=tmp_path_factory.mktemp("folds"), **QUICK)


def test_each_image_is_scored_once_by_the_run_that_did_not_train_on_it(group, digits):
    report = group.validate()
    assert len(set(report.examples.ids)) == len(report.examples) == 150
    for run in group:
        unseen = ~np.isin(report.examples.hashes, run.store.hashes("trained"))
        assert abs(unseen.sum() - 50) <= 1
        assert np.allclose(
            report.probabilities[unseen], chances(run, report.examples.take(unseen)), atol=1e-5
        )
        assert not np.isin(digits.test.hashes, run.store.hashes("validated")).any()
    assert report.accuracy == pytest.approx(group.val_accuracy)
    assert json.loads(json.dumps(group.summary()))["val_accuracy"] == pytest.approx(report.accuracy)
    assert f"{report.accuracy:.2%}" in str(group) and "cv-fold2" in group._repr_html_()


def test_the_ensemble_predicts_and_tests(group, digits):
    mean = np.mean([chances(run, digits.test.images) for run in group], axis=0)
    assert np.allclose(chances(group, digits.test.images), mean, atol=1e-6)
    assert np.allclose(group.test().probabilities, mean, atol=1e-6)
    used = group.validate().examples
    assert len(group.test((digits.train.images, digits.train.labels)).examples) <= len(digits.train) - len(
        used
    )


def test_a_group_is_opened_and_compared_by_name(group):
    root = group[0].store.root
    opened = cl.open_run("cv", root)
    assert np.allclose(opened.validate().probabilities, group.validate().probabilities)
    for comparison in (cl.compare(root=root), cl.compare(group)):
        (row,) = comparison.summary()["runs"]
        assert (row["name"], row["images"], row["accuracy"]) == ("cv", 150, pytest.approx(group.val_accuracy))
        assert "seeds" not in str(comparison)
    (row,) = cl.compare("cv", split="test", root=root).summary()["runs"]
    assert row["accuracy"] == pytest.approx(group.test().accuracy)


def test_folds_start_afresh_resume_and_are_found_again(digits, project):
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    options = QUICK | {"model": model, "folds": 2, "batch_size": 16}
    alone = cl.train(digits, fold=1, root=project / "alone", **options)
    paused = cl.Run(digits, fold=1, **{key: value for key, value in options.items() if key != "progress"})
    for _ in paused.steps():
        break
    group = cl.train(digits, **options)
    assert group[1].name == paused.name and same_weights(group[1], alone)
    assert cl.train(digits, **options).name == group.name and len(cl.runs()) == 2
    group[0].extend(3, progress=False)
    assert len(cl.compare().entries) == 2
    assert group.val_accuracy == pytest.approx(np.mean([run.val_accuracy for run in group]), abs=0.01)
    assert len(cl.compare().entries) == 1
    group[0].delete()
    with pytest.raises(cl.CifarlabError, match="lacks fold 0"):
        cl.open_run(group.name)
    group.delete()
    assert cl.runs().empty and "deleted" in str(group)


def test_a_file_gives_the_folds_and_overwriting_leaves_none_behind(project):
    (project / "cv.yaml").write_text("data: digits\nfolds: 3\n")
    assert len(cl.train(config="cv.yaml", name="cv", **QUICK)) == 3
    cl.train(config="cv.yaml", name="cv", folds=2, overwrite=True, **QUICK)
    assert sorted(cl.runs()["name"]) == ["cv-fold0", "cv-fold1"]
    with pytest.raises(cl.CifarlabError, match="another name"):
        cl.train(config="cv.yaml", name="cv-fold0", **QUICK)


def test_no_image_that_trained_an_ancestor_is_held_out(group, digits):
    later = cl.train(digits, folds=2, init_from=group[0], **QUICK | {"limit": 300})
    scored = later.validate().examples.hashes
    inherited = group[0].store.hashes("trained")
    assert len(scored) == 300 - len(inherited) and not np.isin(scored, inherited).any()


def test_regression():
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (80, 8, 8), np.uint8)
    data = cl.load_data(images, images.mean((1, 2)) / 255, regression=True)
    group = cl.train(data, folds=2, **QUICK)
    assert len(group.validate().examples) == len(data.train) and "loss" in str(group)
    assert list(group.predict(images[:3])) == ["id", "value"] and group.summary()["val_accuracy"] is None
    with pytest.raises(cl.CifarlabError, match="needs classes"):
        cl.label_issues(data)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"folds": 1}, "folds"),
        ({"fold": 1}, "folds"),
        ({"folds": 3, "fold": 3}, "fold is 3"),
        ({"folds": 3, "seeds": 2}, "seeds"),
        ({"folds": 3, "val_fraction": 0.3}, "val_fraction"),
        ({"folds": 3, "patience": 2}, "patience"),
        ({"folds": 20, "limit": 10}, "only 10 groups"),
    ],
)
def test_what_cannot_take_effect_is_refused(digits, options, named):
    with pytest.raises(cl.CifarlabError, match=f"(?i){named}"):
        cl.train(digits, **QUICK | options)
    assert cl.runs().empty


def test_one_run_needs_its_fold(digits):
    with pytest.raises(cl.CifarlabError, match="fold=0"):
        cl.Run(digits, "cnn", folds=5)


def test_the_folds_of_a_probe_compute_features_once_and_equal_those_trained_alone(
    digits, project, monkeypatch
):
    seen, embed = [], VisionTransformer._pos_embed
    monkeypatch.setattr(
        VisionTransformer, "_pos_embed", lambda self, x: seen.append(len(x)) or embed(self, x)
    )
    group = cl.train(digits, folds=3, **PROBE)
    report, predicted = group.validate(), chances(group, digits.test.images)
    assert sum(count for count in seen if count > 16) == 300 + len(digits.test)
    assert same_weights(group[2], cl.train(digits, folds=3, fold=2, root=project / "alone", **PROBE))
    assert np.allclose(predicted, np.mean([chances(run, digits.test.images) for run in group], 0), atol=1e-4)
    assert report.accuracy == pytest.approx(group.val_accuracy, abs=0.01)


def test_shared_features_are_never_stale(digits):
    run = cl.train(digits, **PROBE)
    model, images, shared = run.model, digits.test, SharedFeatures()
    shared.serves_outputs = True

    def check(split):
        scorer = Scorer(model, run.predictor.preprocess, Hardware.choose("cpu", "float32"), True)
        with shared.in_use():
            got = scorer.outputs(split)
        assert torch.allclose(got, scorer.outputs(split), atol=1e-4)

    check(images)
    edited = images.images.copy()
    edited[-1] = 255 - edited[-1]
    check(type(images)(edited, hashes=images.hashes))
    check(images)
    model.norm.weight.data[0] *= 1.01
    check(images)
    model.norm.eps = 1.0
    check(images)
    model.register_forward_hook(lambda _, __, outputs: outputs.softmax(1))
    check(images)
