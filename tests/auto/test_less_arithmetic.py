"""backprop_share, int8 and tta_margin."""

import numpy as np
import pytest
import torch
from torch import nn

import cifarlab as cl
from cifarlab.accelerate import int8
from cifarlab.accelerate.guard import Guard
from cifarlab.training.batch import Batch, usual_step
from cifarlab.training.hardware import Hardware
from cifarlab.training.losses import Criterion
from cifarlab.training.techniques.doubted import Doubted

needs_int8 = pytest.mark.skipif(not int8.is_available(torch.device("cpu")), reason="needs an x86 CPU")
CPU = {"device": "cpu", "precision": "float32", "progress": False}


def wide(num_classes):
    layers = nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, num_classes)
    return nn.Sequential(nn.Flatten(), *layers)


def test_the_gradient_is_that_of_the_images_that_are_wrong():
    torch.manual_seed(0)
    model, images, sizes = nn.Linear(4, 2), 500 * torch.randn(16, 4), []
    labels = model(images).argmax(1) ^ (torch.arange(16) % 5 == 1)
    criterion = Criterion(nn.CrossEntropyLoss(), Hardware.choose("cpu"), 2)
    batch = Batch(images, labels, torch.arange(16), 0, criterion)
    model.register_forward_hook(lambda _, __, outputs: sizes.append((len(outputs), outputs.requires_grad)))
    whole, part = (method(model, batch)["loss"] for method in (usual_step, Doubted(0.25)))
    assert sizes[1:] == [(16, False), (4, True)] and part.item() == pytest.approx(whole.item())
    torch.testing.assert_close(*(torch.autograd.grad(loss, model.weight) for loss in (part, whole)))


@pytest.mark.parametrize(
    "more", [{}, {"mixup": 0.2, "accumulate": 2}, pytest.param({"int8": True}, marks=needs_int8)]
)
def test_a_run_on_the_doubted_learns_and_resumes_exactly(digits, more):
    settings = {"model": wide, "epochs": 4, "batch_size": 64, "lr": 0.01, "backprop_share": 0.25} | more
    whole = cl.train(digits, name="whole", **settings, **CPU)
    for step in cl.Run(digits, name="parts", device="cpu", precision="float32", **settings).steps():
        if step.step == 7:
            break
    assert (
        cl.open_run("parts", device="cpu", model=wide).fit(False).best["val_loss"] == whole.best["val_loss"]
    )
    assert whole.val_accuracy > 0.85 and ("int8" in whole.shortcuts) == ("int8" in more)


def test_int8_is_close_to_float_and_each_row_stands_alone():
    torch.manual_seed(0)
    layer, rows = nn.Linear(256, 128), torch.randn(5, 7, 256) * torch.logspace(-2, 2, 7)[:, None] + 1
    quick, exact = int8.Int8Linear(layer), layer(rows)
    assert ((quick(rows) - exact).norm(dim=2) < 0.03 * exact.norm(dim=2)).all()
    torch.testing.assert_close(quick(rows[:1]), quick(rows)[:1])


def test_zeros_stay_exact_beside_an_outlier():
    layer, rows = nn.Linear(1024, 128, bias=False), torch.zeros(1, 1024)
    nn.init.ones_(layer.weight)
    rows[0, :2] = torch.tensor([-0.17, 100])
    assert int8.Int8Linear(layer)(rows)[0, 0].item() == pytest.approx(99.83, abs=0.5)


def test_the_largest_products_do_not_overflow():
    layer, rows = nn.Linear(128, 128, bias=False), torch.ones(2, 128)
    nn.init.ones_(layer.weight)
    rows[:, 0] = 0
    torch.testing.assert_close(int8.Int8Linear(layer)(rows), layer(rows).detach())


@needs_int8
def test_int8_follows_an_edit_and_lets_every_gradient_pass():
    torch.manual_seed(0)
    model, images = nn.Sequential(*(nn.Linear(128, 128) for _ in range(3))), torch.randn(4, 128)
    model[0].requires_grad_(False), model[2].requires_grad_(False)
    guard = Guard(model, torch.device("cpu"), "float32", True, int8=True)
    for _ in range(2):
        with guard.applied():
            quick = model(images)
        exact = model(images)
        assert 0 < (quick - exact).norm() < 0.03 * exact.norm()
        assert torch.autograd.grad(quick.sum(), model[1].weight)[0].any()
        model[0].weight.neg_()


@pytest.mark.parametrize(
    "settings",
    [
        {"recipe": "cnn", "int8": True},
        {"model": wide, "int8": True},
        {"model": wide, "step": usual_step, "backprop_share": 0.5},
    ],
)
def test_what_could_have_no_effect_is_refused(digits, settings):
    with pytest.raises(cl.CifarlabError, match=f"{[*settings][-1]} is .* Leave it out"):
        cl.Run(digits, **settings)


@needs_int8
def test_predictions_and_exports_in_int8(digits):
    import onnxruntime

    run = cl.train(digits, model=wide, epochs=3, **CPU)
    exact, quick = run.test(), run.test(precision="int8")
    assert quick.precision == "int8" and quick.predicted.tolist() == exact.predicted.tolist()
    assert 0 < np.abs(quick.probabilities - exact.probabilities).max() < 0.05
    assert run.test().probabilities.tolist() == exact.probabilities.tolist()
    small, large = run.export("small.onnx", precision="int8"), run.export("large.onnx")
    (answers,) = onnxruntime.InferenceSession(small).run(None, {"images": digits.test.images})
    assert (
        np.abs(answers - exact.probabilities).max() < 0.05
        and small.stat().st_size < 0.7 * large.stat().st_size
    )
    with pytest.raises(cl.CifarlabError, match="as ONNX in int8"):
        run.export("small.pt2", precision="int8")
    with pytest.raises(cl.CifarlabError, match="wide linear layers"):
        cl.train(digits, "simple-cnn", epochs=1, **CPU).test(precision="int8")


def test_only_unsure_images_get_the_copies(digits):
    settings = {"model": wide, "epochs": 2, "flip": True, "tta": True} | CPU
    every, some = (cl.train(digits, tta_margin=margin, **settings) for margin in (1, 0.5))
    plain, averaged = (every.test(tta=tta).probabilities for tta in (False, True))
    second, first = np.sort(plain)[:, -2:].T
    unsure = first - second < 0.5
    assert 0.05 < unsure.mean() < 0.95
    expected = np.where(unsure[:, None], averaged, plain)
    np.testing.assert_allclose(some.test().probabilities, expected, atol=1e-5)
    exported = torch.export.load(some.export("some.pt2")).module()
    np.testing.assert_allclose(exported(torch.tensor(digits.test.images)).detach(), expected, atol=1e-5)
