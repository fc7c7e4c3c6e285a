import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from own_code import TINY_VIT, Mlp, same_weights
from safetensors.torch import load_file, save_file
from sklearn.linear_model import LogisticRegression
from torch import nn

import cifarlab as cl
from cifarlab.models.weights import load_weights, read_weights
from cifarlab.training.muon import orthogonalize
from cifarlab.training.techniques.first_weights import fit_head

QUICK = {"epochs": 1, "limit": 200, "progress": False}


@pytest.mark.parametrize("prefix", ["module.layers.", "_orig_mod.module.layers.", "layers._orig_mod."])
def test_wrapped_keys_load(prefix):
    source, target = Mlp(), Mlp()
    torch.save({key.replace("layers.", prefix): value for key, value in source.state_dict().items()}, "w.pt")
    load_weights(target, read_weights(Path("w.pt")), "w.pt")
    assert same_weights(source, target)


def test_a_file_saved_on_a_gpu_loads_on_a_cpu(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:3")
        torch.save({"weight": torch.ones(2)}, "w.pt")
    assert b"cuda:3" in Path("w.pt").read_bytes()
    assert read_weights(Path("w.pt"))["weight"].tolist() == [1, 1]


def test_unmatched_keys_load_nothing():
    target = Mlp()
    before = target.layers[1].weight.clone()
    weights = Mlp().state_dict()
    weights["extra"] = weights.pop("layers.5.bias")
    with pytest.raises(cl.CifarlabError, match="layers.5.bias is missing; extra is not in the model"):
        load_weights(target, weights, "w.pt")
    assert torch.equal(target.layers[1].weight, before)


def test_objects_are_never_unpickled():
    class Marker:
        def __reduce__(self):
            return Path.touch, (Path("unpickled"),)

    Path("w.pt").write_bytes(pickle.dumps(Marker(), protocol=2))
    with pytest.raises(cl.CifarlabError, match="cannot be read as weights"):
        read_weights(Path("w.pt"))
    assert not Path("unpickled").exists()


def test_numpy_scalars_and_paths_are_stored_as_plain_data(digits):
    def factory(num_classes, width, notes):
        return Mlp(num_classes, width)

    arguments = {"width": np.int64(8), "notes": Path("a")}
    run = cl.train(digits, model=factory, model_args=arguments, lr=np.float32(0.5), seed=np.int64(2), **QUICK)
    assert json.loads((run.store.folder / "run.json").read_text())["settings"]["model_args"] == {
        "width": 8,
        "notes": "a",
    }
    assert {path.suffix for path in run.store.folder.iterdir()} <= {".json", ".safetensors", ".npz", ""}
    Mlp(width=8).load_state_dict(load_file(run.store.folder / "best.safetensors"))


def test_a_damaged_or_newer_run_is_named(digits):
    run = cl.train(digits, model=Mlp, **QUICK)
    run.store.state_file.write_bytes(run.store.state_file.read_bytes()[:100])
    with pytest.raises(cl.CifarlabError, match="state.safetensors is missing or damaged"):
        cl.open_run(run.name)
    (run.store.folder / "run.json").write_text('{"format": 3}')
    with pytest.raises(cl.CifarlabError, match="newer cifarlab"):
        cl.open_run(run.name)


def test_pretrained_weights_keep_their_normalisation_and_get_a_fitted_head(digits):
    torch.manual_seed(0)
    published = timm.create_model("vit_tiny_patch16_224", depth=2, embed_dim=48, num_classes=1000)
    save_file(published.state_dict(), "published.safetensors")
    overlay = {"file": "published.safetensors", "custom_load": False}
    arguments = TINY_VIT["model_args"] | {"pretrained_cfg_overlay": overlay}
    settings = TINY_VIT | {"pretrained": True, "model_args": arguments}
    run = cl.train(digits, lr=1e-9, steps=1, freeze=2, precision="float32", progress=False, **settings)
    Path("published.safetensors").unlink()
    reopened = cl.open_run(run.name)
    assert reopened.predictor.preprocessing == {"shape": [3, 16, 16], "mean": [0.5] * 3, "std": [0.5] * 3}
    assert torch.equal(reopened.model.blocks[0].mlp.fc1.weight, published.blocks[0].mlp.fc1.weight)
    assert reopened.test().accuracy > 0.3


def test_starting_from_a_run_keeps_its_body_and_renews_the_head_for_other_classes(digits):
    first = cl.train(digits, model=Mlp, model_args={"width": 12}, **QUICK)
    assert same_weights(cl.Run(digits, init_from=first).model.cpu(), first.model)
    shifted = cl.load_data(digits.train.images, digits.train.labels + 10)
    other = cl.Run(shifted, init_from=first.name).model.cpu()
    assert torch.equal(other.layers[1].weight, first.model.layers[1].weight)
    assert not torch.equal(other.layers[5].weight, first.model.layers[5].weight)


def test_the_fitted_head_is_scikit_learns_logistic_regression():
    random = np.random.default_rng(0)
    labels = np.arange(300) % 3
    features = random.normal(size=(300, 20)) + np.eye(20)[labels] * 2 + 5
    head = nn.Linear(20, 3)
    fit_head(head, torch.tensor(features), torch.tensor(labels), 0.0)
    expected = LogisticRegression(C=0.5, max_iter=1000).fit(features, labels).predict_proba(features)
    np.testing.assert_allclose(head(torch.tensor(features).float()).softmax(1).detach(), expected, atol=0.03)


@pytest.mark.parametrize("shape", [(1, 8, 40), (2, 40, 8)])
def test_orthogonalizing_keeps_directions_and_evens_out_singular_values(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    middle = left.mT @ orthogonalize(matrices) @ right.mT
    values = middle.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(middle, torch.diag_embed(values), atol=1e-4, rtol=0)
    assert 0.6 < values.min() < values.max() < 1.3


def test_earlier_weights_keep_their_network_under_another_recipe(digits):
    first = cl.train(digits, "cnn", steps=1, progress=False)
    assert same_weights(cl.Run(digits, "cnn-94", init_from=first).model.cpu(), first.model)


def test_the_last_depth_holds_for_the_later_stages(digits):
    stages = cl.Run(digits, "cnn-94", model_args={"widths": [4, 4, 4, 4]}).model.stages
    counts = [sum(isinstance(layer, torch.nn.Conv2d) for layer in stage.modules()) for stage in stages]
    assert counts == [2, 3, 3, 3]
