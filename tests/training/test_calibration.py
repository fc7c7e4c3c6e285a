import numpy as np
import pytest
import torch
from own_code import Mlp
from torch import nn

import cifarlab as cl
from cifarlab.training.calibration import fit_temperature, to_probabilities

SMOOTHED = {"model": Mlp, "label_smoothing": 0.3, "epochs": 4, "lr": 0.02, "device": "cpu"}


def drawn(count):
    """Scores, and labels drawn from the probabilities that they stand for."""
    generator = torch.Generator().manual_seed(0)
    scores = 3 * torch.randn(count, 5, generator=generator)
    return scores, scores.softmax(1).multinomial(1, generator=generator)[:, 0]


@pytest.mark.parametrize("temperature", [0.1, 0.7, 4, 15])
@pytest.mark.parametrize("has_softmax", [False, True])
def test_a_known_temperature_is_found(temperature, has_softmax):
    scores, labels = drawn(4000)
    outputs = (scores * temperature).softmax(1) if has_softmax else scores * temperature
    assert fit_temperature(outputs, labels, has_softmax) == pytest.approx(temperature, rel=0.1)


def test_what_is_calibrated_or_unproven_is_left_alone():
    scores, labels = drawn(2000)
    assert fit_temperature(scores, labels, False) == 1
    for count in (1, 2, 3):
        assert fit_temperature(scores[:count], scores[:count].argmax(1), False) == 1
    assert fit_temperature(50 * scores[:30], scores[:30].argmax(1), False) == 1  # Sure, and rightly so.


@pytest.mark.parametrize("is_right", [True, False])
def test_a_perfect_or_hopeless_validation_gives_a_bounded_temperature(is_right):
    labels = torch.arange(60) % 3
    outputs = torch.eye(3)[labels if is_right else labels.roll(1)]
    temperature = fit_temperature(outputs, labels, False)
    sure = to_probabilities(outputs, temperature, False).max().item()
    assert 1 / 20 <= temperature <= 20
    assert 0.9 < sure < 61 / 62 if is_right else sure < 0.4


def with_softmax():
    return nn.Sequential(Mlp(), nn.Softmax(1))


@pytest.mark.parametrize("model", [Mlp, with_softmax])
def test_confidence_follows_accuracy_in_reports_predictions_and_exports(digits, model):
    settings = SMOOTHED | {"model": model, "precision": "float32"}  # exports compute in float32
    run, images = cl.train(digits, progress=False, **settings), digits.test.images
    report, sure = run.test(), cl.open_run(run.name).predict(images).confidence
    assert sure.mean() == pytest.approx(report.accuracy, abs=0.03)
    exported = torch.export.load(run.export("model.pt2")).module()(torch.tensor(images))
    np.testing.assert_allclose(exported.detach().amax(1), sure, atol=1e-4)
    np.testing.assert_allclose(report.probabilities.max(1), sure, atol=1e-6)


def test_the_calibration_belongs_to_the_weights_that_are_kept(digits):
    def is_fitted(run):
        validation = run.validate()
        outputs, labels = run.predictor.scores(validation.examples), torch.tensor(validation.labels)
        expected = fit_temperature(outputs, labels, False)
        return expected != 1 and run.predictor.temperature == pytest.approx(expected, rel=0.02)

    whole, broken = cl.train(digits, progress=False, **SMOOTHED), cl.Run(digits, name="broken", **SMOOTHED)
    for step in broken.steps():
        if step.step == 15:
            break
    assert is_fitted(broken)
    resumed = cl.open_run("broken", device="cpu").fit(progress=False)
    assert resumed.predictor.temperature == whole.predictor.temperature
    assert is_fitted(resumed.extend(2, lr=0.5, progress=False))
