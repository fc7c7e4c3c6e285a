import pytest
import torch
from own_code import NOISY, TINY_VIT, Mlp

import cifarlab as cl
from cifarlab.training.hardware import Hardware
from cifarlab.training.step import take_step

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
ON_GPU = NOISY | {"device": "cuda", "progress": False}
MODELS = [{"recipe": "cnn"}, {"recipe": "simple-cnn"}, {"recipe": "simple-cnn", "optimizer": "sgd"}, TINY_VIT]


@pytest.mark.parametrize("model", MODELS)
def test_graphs_give_the_losses_of_eager_steps(digits, monkeypatch, model):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    settings = ON_GPU | model | {"precision": "float32", "accumulate": 2, "batch_size": 32}
    replayed = cl.train(digits, name="replayed", **settings)
    monkeypatch.setattr(Hardware, "replays_graphs", False)
    eager = cl.train(digits, name="eager", **settings)
    assert replayed.history["train_loss"].tolist() == pytest.approx(
        eager.history["train_loss"].tolist(), rel=0.02
    )


@pytest.mark.parametrize("model", [*MODELS[:2], {"model": Mlp}])
def test_a_run_moves_between_devices(digits, model):
    settings = {"name": "moved", "epochs": 6, **model}
    for device, stop in (("cuda", 15), ("cpu", 25)):
        for step in cl.Run(digits, device=device, **settings).steps():
            if step.step == stop:
                break
    run = cl.train(digits, device="cuda", progress=False, **settings)
    on_cpu = cl.open_run("moved", device="cpu").test().accuracy
    assert on_cpu > 0.8 and on_cpu == pytest.approx(run.test().accuracy, abs=0.01)


@pytest.mark.parametrize("recipe", ["cnn", "simple-cnn"])
def test_float16_trains_with_a_scaled_loss(digits, recipe):
    assert cl.train(digits, recipe, precision="float16", grad_clip=5, progress=False).val_accuracy > 0.9


def test_a_step_does_not_wait_for_the_device(digits):
    training, losses = cl.Run(digits, "cnn", mixup=0.2).loop.ready(), []
    try:
        for step in range(20):
            torch.cuda.set_sync_debug_mode("error" if step >= 4 else "default")
            take_step(training, 0.01)
            losses.append(training.loss)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()
