"""Runs on harder data, and with named policies."""

import json
import re

import numpy as np
import pytest
import torch
from PIL import Image

import cifarlab as cl
from cifarlab.cli import main
from cifarlab.errors import listening

QUICK = {"model": "simple-cnn", "epochs": 1, "progress": False}
EVERY_POLICY = "trivialaugment+randaugment+autoaugment+resized_crop+rotation+vertical_flip+erasing"


def command(capsys, *words):
    assert main([*words, "--json", "--quiet"]) == 0
    return json.loads(capsys.readouterr().out)


def blobs(count, seed, side=8):
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    return (random.integers(200, size=(count, side, side, 3)) + 40 * labels[:, None, None, None]).astype(
        "u1"
    ), labels


def test_policies_resume_exactly_and_repeat_from_their_file(digits):
    settings = {"model": "simple-cnn", "epochs": 2, "limit": 300, "batch_size": 64}
    whole = cl.train(digits, name="whole", augment=EVERY_POLICY.split("+"), progress=False, **settings)
    for step in cl.Run(digits, name="broken", augment=EVERY_POLICY, **settings).steps():
        if step.step == 3:
            break
    resumed, plain = cl.open_run("broken").fit(False), cl.train(digits, progress=False, **settings)
    assert (
        resumed.history.train_loss.tolist()
        == whole.history.train_loss.tolist()
        != plain.history.train_loss.tolist()
    )
    assert all(map(torch.equal, resumed.model.parameters(), whole.model.parameters()))
    assert cl.train(config=whole.save_config("run.yaml"), progress=False).name in ("whole", "broken")


def test_policies_are_flags_yaml_and_search_values(project, capsys):
    (project / "run.yaml").write_text(
        "augment:\n  - randaugment: {n: 1, m: 5}\n  - erasing\n", encoding="utf-8"
    )
    words = ["--data", "digits", "--model", "simple-cnn", "--epochs", "1", "--limit", "100"]
    by_flag = command(capsys, *words, "--augment", "RandAugment(N=1, M=5), erasing")
    assert command(capsys, *words, "--config", "run.yaml")["name"] == by_flag["name"]
    study = cl.search("digits", augment={"rotation": {"degrees": [5, 30]}}, trials=2, limit=100, **QUICK)
    assert study.best.experiment.augment in ("rotation(degrees=5.0)", "rotation(degrees=30.0)")


def test_the_preview_shows_policies(digits):
    shown, plain = (str(digits.show_augmentation(None, augment=each)) for each in ({"rotation": 90}, None))
    assert "rotation(degrees=90.0)" in shown
    pictures, originals = (set(re.findall(r'base64,[^"]+', page)) for page in (shown, plain))
    assert (len(originals), len(pictures) > 35) == (5, True)


def test_a_policy_that_cannot_act_is_refused_before_a_run_is_made():
    images, labels = blobs(60, 0)
    standardised = cl.load_data((images - 120.0) / 60, labels)
    with pytest.raises(cl.CifarlabError, match="already standardised"):
        cl.train(standardised, augment="trivialaugment", **QUICK)
    with pytest.raises(cl.CifarlabError, match="rows of numbers"):
        cl.train("modulo", augment="rotation", **QUICK)
    assert not len(cl.runs())
    assert cl.train(standardised, augment="rotation+erasing+resized_crop+vflip", **QUICK).status == "finished"


def test_a_skew_made_on_purpose_is_balanced_only_if_asked(digits):
    tail, quick = digits.long_tailed(20), {"model": "simple-cnn"}
    assert cl.Run(tail, **quick).experiment.balance is False
    assert cl.Run(digits.with_noise(0.8, "pairwise", pairs={1: 7}), **quick).experiment.balance is False
    assert cl.Run(tail, balance=True, **quick).experiment.balance is True
    assert cl.Run((tail.train.images, tail.train.labels), **quick).experiment.balance is True


def test_a_run_loads_its_harder_data_again(digits, capsys):
    data = digits.long_tailed(5).with_noise(0.3, "pairwise", pairs={3: 8, 7: 1}, seed=2)
    run = cl.train(data, **QUICK)
    accuracy = run.test().accuracy
    assert cl.open_run(run.name).data.fingerprint == data.fingerprint
    assert command(capsys, "--mode", "test")["accuracy"] == accuracy
    assert command(capsys, "--config", str(run.save_config("run.yaml")))["name"] == run.name
    harder = "long_tailed(5)+with_noise(0.3, pairwise, pairs={3: 8, 7: 1}, seed=2)"
    words = ["--data", "digits", "--model", "simple-cnn", "--epochs", "1"]
    assert command(capsys, *words, "--harder", harder)["name"] == run.name
    assert command(capsys, *words)["name"] != run.name


def test_a_corrupted_score_is_never_taken_for_the_clean_one(digits, capsys):
    run, faint = cl.train(digits, **QUICK), digits.corrupted("contrast", 5)
    clean, stored = run.test(), run.store.note("test")
    report = run.test(faint)
    assert np.array_equal(report.examples.images, faint.test.images)
    assert not np.array_equal(report.probabilities, clean.probabilities)
    assert "contrast at severity 5" in report.headline
    assert (
        command(capsys, "--mode", "test", "--harder", "corrupted(contrast, 5)")["accuracy"] == report.accuracy
    )
    assert run.predict(faint).label.tolist() == report.predicted.tolist()
    own = cl.train(faint, **QUICK)
    assert own.name != run.name
    assert cl.open_run(own.name).test().accuracy == report.accuracy
    assert own.test(digits).accuracy == clean.accuracy
    assert (run.store.note("test"), own.store.note("test")["accuracy"]) == (stored, report.accuracy)


def test_corrupted_images_are_screened_as_the_clean_ones_are():
    (images, labels), (tested, answers) = blobs(80, 0, 16), blobs(40, 1, 16)
    tested[:2], tested[2:6] = images[:2], images[2:6] + 1
    data = cl.load_data(images, labels, tested, answers)
    run = cl.train(data, **QUICK)
    clean, report = run.test(), run.test(data.corrupted("contrast", 5))
    assert (report.left_out, len(report.examples)) == (clean.left_out, len(clean.examples)) == (2, 38)
    assert report.related.tolist() == clean.related.tolist() == [True] * 4 + [False] * 34


def test_photos_stay_harder_at_every_size_and_fit(project):
    for row, (image, label) in enumerate(zip(*blobs(60, 0, 40), strict=True)):
        (folder := project / "photos" / "ab"[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[:30]).save(folder / f"p{row // 4}_{row}.png")
    photos = cl.load_data("photos", groups=r"p\d+")
    data = photos.long_tailed(2).with_noise(0.25)
    assert np.array_equal(data.at_size(12).train.labels, data.train.labels)
    run = cl.train(data, image_size=12, **QUICK)
    assert np.array_equal(cl.open_run(run.name).data.train.labels, data.train.labels)
    wanted = photos.at_size(12).corrupted("gaussian_noise").test.images
    for loaded in (data, cl.load_data("photos", groups=r"p\d+", fit="pad")):
        assert np.array_equal(run.test(loaded.corrupted("gaussian_noise")).examples.images, wanted)
    assert not run.store.note("test")


def test_folds_find_the_noise_that_was_added(digits):
    noisy = digits.with_noise(0.1)
    suspects = cl.label_issues(noisy, progress=False).head(100)
    wrong = noisy.train.ids[noisy.train.labels != noisy.train.true_labels]
    assert suspects.id.isin(wrong).mean() > 0.85
    folds = cl.train(noisy.long_tailed(3), folds=2, **QUICK)
    assert not folds[0].experiment.balance
    assert folds.test(noisy.corrupted("blur")).examples.corruption == "blur at severity 3"


def test_other_data_is_scored_whole_with_no_word_of_holding_out():
    run, said = cl.train(blobs(60, 0), **QUICK), []
    images, labels = blobs(20, 1)
    with listening(said.append):
        assert len(run.test((images, labels), groups=labels).examples) == 20
        faint = run.test((images, labels), harder="corrupted(contrast, 5)").examples.images
    assert "held out" not in " ".join(said)
    assert len(faint) == 20
    assert faint.std((1, 2)) == pytest.approx(0.15 * images.std((1, 2)), rel=0.03)
