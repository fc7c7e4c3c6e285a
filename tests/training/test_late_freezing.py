import pytest
import torch
from torch import nn

import cifarlab as cl

SETTINGS = {"recipe": "cnn", "model_args": {"widths": [4, 4, 4]}, "steps": 4, "limit": 60, "val_fraction": 0}


def test_the_lowest_layers_rest_at_the_end_and_resume_exactly(digits):
    run = cl.Run(digits, freeze_late=0.5, device="cpu", fast_paths=False, **SETTINGS)
    states = [{key: value.clone() for key, value in run.model.named_parameters()} for _ in run.steps()]

    def moved(step):
        return {key[:8] for key, value in states[step].items() if not value.equal(states[step - 1][key])}

    assert moved(1) - moved(2) == moved(1) - moved(3) == {"stages.0"} and "stages.1" in moved(3)
    broken = cl.Run(digits, freeze_late=0.5, device="cpu", fast_paths=False, name="broken", **SETTINGS)
    for step in broken.steps():
        if step.step == 3:
            break
    resumed = cl.open_run("broken").fit(False)
    torch.testing.assert_close(resumed.model.state_dict(), run.model.state_dict(), rtol=0, atol=0)


def test_a_model_with_no_lower_layers_refuses_it(digits):
    with pytest.raises(cl.CifarlabError, match="fewer than three layers"):
        cl.Run(digits, model=nn.Sequential(nn.Flatten(), nn.Linear(64, 10)), freeze_late=0.2)
