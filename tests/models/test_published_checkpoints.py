import json

import numpy as np
import plain_networks as plain
import pytest
import torch
from test_baselines import MEAN, STD, built, pictures, trained_looking  # noqa: F401
from torchvision.transforms.functional import normalize

import cifarlab as cl
from cifarlab.cli import main


@pytest.fixture
def weights():
    state = trained_looking(built("resnet20", 3)).state_dict()
    state["linear.weight"] /= 1000
    old = {f"module.{key}": tensor for key, tensor in state.items() if "num_batches" not in key}
    torch.save({"state_dict": old, "best_prec1": 91.7}, "net.th")
    torch.save({"net": old, "acc": 91.7, "epoch": 3}, "net.pth")
    return state


def plain_scores(weights, images):
    return plain.resnet(weights, normalize(torch.from_numpy(images).permute(0, 3, 1, 2) / 255, MEAN, STD))


@pytest.mark.parametrize("file", ["net.th", "net.pth"])
def test_a_checkpoint_scores_as_in_a_plain_script(pictures, weights, file):  # noqa: F811
    data, images = pictures
    settings = {"init_from": file, "epochs": 0, "normalize": (MEAN, STD)}
    name = cl.train(data, "resnet20", **settings).name
    assert cl.train(data, "resnet20", **settings).name == name
    run, expected = cl.open_run(name, data=data), plain_scores(weights, images)
    assert run.status == "finished" and run.history.train_loss.isna().all()
    np.testing.assert_allclose(run.test().probabilities, expected.softmax(1), atol=1e-4)
    torch.testing.assert_close(run.model.cpu()(run.preprocess(images)), expected, atol=1e-4, rtol=1e-4)
    assert run.extend(1, progress=False).history.step.tolist() == [0, 1]


def test_the_command_line_scores_a_checkpoint(pictures, weights, capsys):  # noqa: F811
    images = pictures[1]
    labels = plain_scores(weights, images).argmax(1).numpy()
    np.savez("own.npz", x_train=255 - images, y_train=np.arange(12) % 3, x_test=images, y_test=labels)
    flags = "--data own.npz --recipe resnet20 --init-from net.th --epochs 0"
    assert main([*flags.split(), "--normalize", f"[{MEAN}, {STD}]"]) == 0
    capsys.readouterr()
    assert main(["--mode", "test", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == 1


def test_a_score_that_could_be_wrong_is_refused(pictures, weights):  # noqa: F811
    with pytest.raises(cl.CifarlabError, match="how its images were normalised"):
        cl.train(pictures[0], "resnet20", init_from="net.th", epochs=0)
    with pytest.raises(cl.CifarlabError, match="give init_from"):
        cl.train(pictures[0], "resnet20", epochs=0)
    torch.save(built("resnet20", 10).state_dict(), "ten.pth")
    with pytest.raises(cl.CifarlabError, match="no head for the 3 classes"):
        cl.train(pictures[0], "resnet20", init_from="ten.pth", epochs=0, normalize="data")


def test_an_imagenet_network_from_scratch_is_pointed_to_the_standard_ones(pictures, capsys):  # noqa: F811
    cl.Run(pictures[0], model="resnet18", pretrained=False, model_args={"channels": [8, 8, 8, 8]})
    assert "resnet18-cifar" in capsys.readouterr().err
