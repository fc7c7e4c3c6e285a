"""What each of two processes under torchrun does."""

import os

import torch
from own_code import NOISY, Mlp
from own_methods import GradientNorm, Restless, sam

import cifarlab as cl
from cifarlab.cli import main

EXACT = {"model": Mlp, "model_args": {"dropout": 0.0, "norm": False}, "precision": "float32", "device": "cpu"}
PLAIN = EXACT | {"steps": 20, "batch_size": 51, "accumulate": 2, "mixup": 0.3, "grad_clip": 1.0}
OWN = PLAIN | {"step": "own_methods:with_extra", "callbacks": [GradientNorm], "metric": "f1"}
RESTLESS = NOISY | {"model": Mlp, "step": sam, "callbacks": [Restless], "log_to": "tensorboard"}

if __name__ == "__main__":
    data = cl.load_data("digits")
    cl.train(data, name="plain", **PLAIN)
    run = cl.Run(data, name="noisy", model=Mlp, **NOISY)
    for _ in run.steps():
        torch.save(run.model.state_dict(), f"rank{os.environ['RANK']}.pt")
    resumed = cl.Run(data, name="resumed", model=Mlp, **NOISY)
    for step in resumed.steps():
        if step.step == 4:
            break
    resumed.fit().test()
    cl.train(data, name="own", **OWN)
    for step in cl.Run(data, name="restless-resumed", **RESTLESS).steps():
        if step.step == 4:
            break
    for name in ("restless-resumed", "restless"):
        cl.train(data, name=name, **RESTLESS)
    flags = "--data digits --recipe simple-cnn --budget 1min --steps 8 --device cpu --name flags --json"
    raise SystemExit(main(flags.split()))
