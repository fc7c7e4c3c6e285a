"""From a user's own data, through training, to predictions and exported models."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from saved_forms import pictures, save, write_class_folders
from torch import nn
from torchvision import transforms

import cifarlab as cl
from cifarlab.cli import main
from cifarlab.errors import CifarlabError

IMAGES, LABELS = pictures(150, (16, 16))
NEW, NEW_LABELS = pictures(12, (16, 16), seed=1)


def colours(num_classes):
    return nn.Sequential(nn.Conv2d(3, 6, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, num_classes))


def train(data, **settings):
    quick = {"model": colours, "epochs": 3, "lr": 0.1, "crop": 0, "precision": "float32", "device": "cpu"}
    return cl.train(data, recipe="simple-cnn", **quick | settings)


def command(*arguments):
    try:
        return main([str(argument) for argument in arguments]) or 0
    except SystemExit as stop:
        return stop.code


@pytest.mark.parametrize("own", [[3, 5, 10], ["cat", "007", "zèbre"]])
def test_predictions_come_back_in_the_users_labels(own):
    run = train(cl.load_data(IMAGES / 255, np.array(own)[LABELS]))
    table = run.predict(NEW, probabilities=True)
    assert table["id"].tolist() == list(range(12))
    assert table["label"].tolist() == [own[label] for label in NEW_LABELS]
    scores = table[[f"p_{name}" for name in own]].to_numpy()
    np.testing.assert_allclose(scores.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal(scores.max(axis=1), table["confidence"])
    for same in (NEW.transpose(0, 3, 1, 2) / 255, torch.tensor(NEW), cl.CIFARLoader(NEW, NEW_LABELS)):
        pd.testing.assert_frame_equal(run.predict(same, probabilities=True), table)
    single = run.predict(save(NEW[4], "one.png"))
    assert single.iloc[0].tolist() == [
        "one.png",
        own[NEW_LABELS[4]],
        pytest.approx(table["confidence"][4], abs=1e-5),
    ]


def test_text_stays_text_in_the_csv():
    names = ["=1+1", '@café, "x"', "-2"]
    run = train(cl.load_data(IMAGES, np.array(names)[LABELS]))
    for name, image in zip(["+a.png", "b.png", "c.png"], NEW, strict=False):
        save(image, f"new/{name}")
    assert run.predict("new", out="out/p.csv", probabilities=True)["label"].tolist() == names
    with Path("out/p.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert [row[:2] for row in rows] == [["'+a.png", "'=1+1"], ["b.png", '\'@café, "x"'], ["c.png", "-2"]]
    assert all(name[0].isalpha() for name in header)
    with pytest.raises(CifarlabError, match="the data to predict"):
        run.predict("out/p.csv", out="out/p.csv")


def test_kaggle_layout_on_the_command_line(capsys):
    for folder, images in (("train", IMAGES), ("test", NEW)):
        for number, image in enumerate(images, 1):
            save(image, f"kaggle/{folder}/{number}.png")
    names = np.array(["red", "green", "blue"])
    table = pd.DataFrame({"id": range(1, 151), "label": names[LABELS]}).sample(frac=1, random_state=0)
    table.to_csv("kaggle/trainLabels.csv", index=False)
    assert command("--mode", "train", "--data", "kaggle", "--recipe", "simple-cnn", "--epochs", 3) == 0
    assert command("--mode", "predict", "--data", "kaggle/test", "--out", "p.csv") == 0
    written = pd.read_csv("p.csv")
    assert written["id"].tolist() == list(range(1, 13))
    assert written["label"].tolist() == names[NEW_LABELS].tolist()
    np.save("flat.npy", NEW.reshape(12, -1))
    assert (
        command("--mode", "predict", "--data", "flat.npy", "--layout", "interleaved", "--out", "q.csv") == 0
    )
    assert pd.read_csv("q.csv")["label"].tolist() == written["label"].tolist()
    assert command("--mode", "export", "--out", "model.pt2") == 0
    assert Path("model.pt2").is_file()
    Path("kaggle/train/7.png").unlink()
    capsys.readouterr()
    assert command("--mode", "train", "--data", "kaggle", "--recipe", "simple-cnn") == 2
    assert "no image file for '7'" in capsys.readouterr().err


def test_a_settings_file_as_people_save_it_or_past_the_limits():
    data = cl.load_data(IMAGES, LABELS)
    Path("clean.yaml").write_text("recipe: simple-cnn\nbatch_size: 32\nlr: 0.00002\n")
    Path("saved.yaml").write_bytes(
        "\ufeff# Essai d'été\r\n\r\nRecipe: simple-cnn\r\nBatch Size: 32\r\nLR: 2e-5\r\n".encode()
    )
    assert cl.Run(data, config="saved.yaml").name == cl.Run(data, config="clean.yaml").name
    doubling = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))
    for text, message in [("a0: &a0 [1]\n" + doubling, "alias"), ("# padding\n" * 500_000, "limit|larger")]:
        Path("vast.yaml").write_text(text)
        with pytest.raises(CifarlabError, match=message):
            cl.Run(data, config="vast.yaml")


def test_tta_averages_mirrored_copies():
    run = train(cl.load_data(IMAGES, LABELS, flip=True), model="simple-cnn", lr=0.01, epochs=1)
    plain, mirrored = (run.predict(x, tta=False)["confidence"] for x in (NEW, NEW[:, :, ::-1]))
    averaged, averaged_mirrored = (run.predict(x, tta=True)["confidence"] for x in (NEW, NEW[:, :, ::-1]))
    assert not np.allclose(plain, averaged, atol=1e-5)
    assert np.abs(averaged - averaged_mirrored).mean() < np.abs(plain - mirrored).mean()


def test_no_image_that_trained_the_old_run_is_held_out_from_the_new():
    write_class_folders("photos", IMAGES, LABELS)
    old = cl.load_data("photos", test_fraction=0.02)
    train(old, name="old", val_fraction=0)
    write_class_folders("photos", *pictures(200, (16, 16), seed=2, classes=4), first=150)
    run = train(cl.load_data("photos", test_fraction=0.3), init_from="old", val_fraction=0.3)
    for report in (run.validate(), run.test(), run.test("photos"), cl.open_run(run.name).test()):
        assert len(report.examples) > 20
        assert not set(report.examples.ids) & set(old.train.ids)


def test_testing_on_the_training_folder_scores_only_what_was_held_out():
    data = cl.load_data(write_class_folders("photos", IMAGES, LABELS))
    assert sorted(train(data).test("photos").examples.ids) == sorted(data.test.ids)


def test_a_new_run_starts_from_the_old_weights_with_a_head_for_its_own_classes():
    old = train(cl.load_data(IMAGES, LABELS), name="old")
    new = train(cl.load_data(IMAGES[:, ::-1], LABELS == 0), init_from="old", lr=1e-9, epochs=1)
    assert type(new.model) is nn.Sequential
    torch.testing.assert_close(new.model[0].weight, old.model[0].weight)
    assert new.model[3].out_features == 2


def test_a_run_does_not_resume_on_reordered_rows():
    run = cl.Run(cl.load_data(IMAGES, LABELS), recipe="simple-cnn", model=colours, name="first")
    steps = run.steps()
    next(steps)
    steps.close()
    with pytest.raises(CifarlabError, match="data"):
        cl.Run(cl.load_data(IMAGES[::-1], LABELS[::-1]), recipe="simple-cnn", model=colours, name="first")


def test_permuting_test_labels_changes_no_choice():
    first, second = (
        train(cl.load_data(IMAGES, LABELS, NEW, labels), root=root)
        for root, labels in (("a", NEW_LABELS), ("b", np.roll(NEW_LABELS, 1)))
    )
    pd.testing.assert_frame_equal(
        first.history.drop(columns="seconds"), second.history.drop(columns="seconds")
    )
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)
    assert (first.test().accuracy, second.test().accuracy) == (1, 0)


@pytest.mark.parametrize("finish", [nn.Identity(), transforms.Normalize([0.4], [0.2])])
def test_a_random_transform_runs_every_epoch_with_nothing_added(finish):
    made, seen = [], []

    def transform(image):
        made.append(finish(transforms.RandomCrop(12)(transforms.ToTensor()(image))))
        return made[-1]

    class Watching(nn.Sequential):
        def forward(self, images):
            seen.extend(images.detach().clone() if self.training else [])
            return super().forward(images)

    data = cl.load_data(cl.CIFARLoader(IMAGES[:45], LABELS[:45], transform))
    with pytest.raises(CifarlabError, match="crop is 2, but the Dataset has its own"):
        train(data, crop=2)
    train(data, model=lambda num_classes: Watching(*colours(num_classes)), val_fraction=0)
    assert len({image.numpy().tobytes() for image in seen}) > 2 * len(data.train)
    nearest = (torch.stack(seen)[:, None] - torch.stack(made)).abs().flatten(2).amax(2).amin(1)
    assert nearest.max() < 1e-5


def test_standardised_floats_train_predict_and_export():
    run = train(cl.load_data((IMAGES - 100.0) / 50, LABELS))
    new = ((NEW - 100.0) / 50).astype(np.float32)
    assert run.predict(new)["label"].tolist() == NEW_LABELS.tolist()
    exported = torch.export.load(run.export("model.pt2")).module()
    assert exported(torch.tensor(new)).argmax(1).tolist() == NEW_LABELS.tolist()
    with pytest.raises(CifarlabError, match="standardised"):
        run.predict(save(NEW[0], "one.png"))


def test_regression_predicts_values():
    run = train(
        cl.load_data(IMAGES, IMAGES[..., 0].mean(axis=(1, 2)) / 255, regression=True), epochs=25, lr=0.03
    )
    table = run.predict(NEW)
    assert list(table) == ["id", "value"]
    assert table["value"].to_numpy() == pytest.approx(NEW[..., 0].mean(axis=(1, 2)) / 255, abs=0.1)


WITHOUT_CIFARLAB = """
import json, sys
sys.modules["cifarlab"] = sys.modules["timm"] = None
import numpy as np, onnxruntime, torch
images, results = np.load("images.npy"), {}
for name in ("cnn", "vit"):
    session = onnxruntime.InferenceSession(f"{name}.onnx")
    rows = [session.run(None, {"images": batch})[0] for batch in (images[:1], images[1:])]
    results[f"{name}.onnx"] = session.get_modelmeta().custom_metadata_map["classes"], np.concatenate(rows).tolist()
    extra = {"classes": ""}
    module = torch.export.load(f"{name}.pt2", extra_files=extra).module()
    rows = [module(torch.tensor(batch)) for batch in (images[:1], images[1:])]
    results[f"{name}.pt2"] = extra["classes"], torch.cat(rows).tolist()
print(json.dumps(results))
"""


def test_exports_give_the_runs_probabilities_without_cifarlab():
    names = ["bleu", "rosé", "vert"]
    data = cl.load_data(IMAGES, LABELS, classes=names)
    tiny_vit = {
        "pretrained": False,
        "image_size": 32,
        "model_args": {"depth": 1},
        "head_first": 0,
        "lr": 1e-3,
    }
    runs = {
        "cnn": cl.train(data, recipe="cnn", epochs=1, model_args={"widths": [8, 8, 8]}),
        "vit": cl.train(data, recipe="vit", epochs=1, model="vit_tiny_patch16_224", **tiny_vit),
    }
    for name, run in runs.items():
        run.export(f"{name}.onnx")
        run.export(f"{name}.pt2")
    np.save("images.npy", NEW)
    results = json.loads(subprocess.check_output([sys.executable, "-c", WITHOUT_CIFARLAB]))
    assert len(results) == 4
    for file, (classes, probabilities) in results.items():
        table = runs[file[:3]].predict(NEW, probabilities=True, precision="float32")
        assert json.loads(classes) == names
        np.testing.assert_allclose(probabilities, table[[f"p_{name}" for name in names]], rtol=0, atol=1e-4)


class Branching(nn.Sequential):
    def __init__(self, num_classes):
        super().__init__(*colours(num_classes))

    def forward(self, images):
        return super().forward(images if images.sum() > 0 else images * 2)


def test_a_failed_export_says_why_and_spoils_nothing():
    run = train(cl.load_data(IMAGES, LABELS), model=Branching, epochs=1)
    Path("model.pt2").write_text("earlier")
    for arguments, message in [
        (["model.pt2"], "cannot be exported"),
        (["model.bin"], "End the name in .onnx or .pt2"),
        (["model.pt2", "onxx"], "Did you mean 'onnx'"),
    ]:
        with pytest.raises(CifarlabError, match=message):
            run.export(*arguments)
    assert Path("model.pt2").read_text() == "earlier"
