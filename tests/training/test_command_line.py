import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision.models import vit_b_32
from torchvision.transforms.v2.functional import resize

import cifarlab as cl
from cifarlab.cli import main
from cifarlab.formats.classic import score_classic
from cifarlab.stored.store import RunStore

QUICK = ["--recipe", "simple-cnn", "--epochs", "2", "--limit", "300"]


@pytest.fixture
def command(capsys):
    def call(*arguments):
        assert main([*arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return call


def save_four_files(digits, count=None):
    for name, split in (("train", digits.train), ("test", digits.test)):
        chosen = np.unique(split.labels, return_index=True)[1][:count] if count else slice(None)
        np.save(f"x_{name}.npy", split.images[chosen].repeat(3, axis=3))
        np.save(f"y_{name}.npy", split.labels[chosen, None])


def test_train_then_test_in_a_new_process(command, digits):
    save_four_files(digits)
    trained = command("--mode", "train", "--train_model_name", "VIT_CIFAR.rar", "--image_size", "12", *QUICK)
    run = cl.open_run("VIT_CIFAR")
    assert (trained["name"], trained["val_accuracy"]) == ("VIT_CIFAR", run.history["val_accuracy"].max())
    assert command("--mode", "test", "--test_model_name", "VIT_CIFAR.rar")["name"] == "VIT_CIFAR"

    Path("notebooks").mkdir()
    arguments = [sys.executable, "-m", "cifarlab", "--mode", "test", "--json"]
    process = subprocess.run(arguments, cwd="notebooks", capture_output=True, text=True, check=True)
    tested = json.loads(process.stdout)
    assert tested["accuracy"] == run.test().accuracy and "latest run, 'VIT_CIFAR'" in process.stderr
    for picture in (trained["curves"], tested["confusion"]):
        assert Image.open(picture).width > 300


def test_testing_asks_when_the_data_is_changed_or_gone(command, digits, capsys):
    save_four_files(digits)
    command(*QUICK)
    np.save("y_test.npy", np.roll(np.load("y_test.npy"), 1))
    assert main(["--mode", "test"]) == 2 and "has changed" in capsys.readouterr().err
    Path("x_test.npy").unlink()
    assert main(["--mode", "test"]) == 2 and "--data" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--epocs", "3"], "Did you mean '--epochs'"),
        (["--epochs", "-1", "--lr", "x"], "lr is 'x'"),
        (["--mode", "test", "--lr", "1"], "--lr has no meaning"),
        (["--mode", "export", "--tta"], "--tta has no meaning"),
        (["--mode", "test"], "no trained runs"),
        (["--mode", "fly"], "invalid choice"),
        (["--config", "missing.yaml"], "missing.yaml"),
        (["--data", "digitz"], "Did you mean 'digits'"),
        (["--model-args", "{width"], "model_args"),
        (["--recipe", "cnn"], "cifar10"),
    ],
)
def test_a_mistake_gets_a_message_and_status_2(arguments, message, capsys):
    assert main(arguments) == 2
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out


@pytest.mark.skipif(sys.platform == "win32", reason="Windows sends Ctrl-C to a console, not to one process")
def test_ctrl_c_saves_and_exits_non_zero():
    arguments = ["--data", "digits", "--recipe", "simple-cnn", "--epochs", "100000", "--name", "long"]
    store = RunStore(None, "long")
    with subprocess.Popen(
        [sys.executable, "-m", "cifarlab", *arguments],
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts its background jobs with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not store.state_file.exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        errors = process.communicate()[1]
    assert process.returncode == 130 and "Traceback" not in errors
    assert store.progress().step > 0 and not store.is_busy()


def test_help_imports_nothing_heavy():
    script = "import sys, cifarlab.cli; cifarlab.cli.flags.make_parser().format_help(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert {"torch", "timm", "pandas", "numpy", "matplotlib"}.isdisjoint(loaded.split())


def test_a_checkpoint_of_the_classic_script_tests_with_no_download(command, digits):
    save_four_files(digits, count=3)
    classic = nn.ModuleDict({"model": vit_b_32(), "classify": nn.Linear(1000, 3)}).eval()
    nn.init.normal_(classic.model.heads.head.weight, std=0.05)
    Path("checkpoint").mkdir()
    torch.save(classic.state_dict(), "checkpoint/BEST_VIT_CIFAR.rar")
    images = resize(torch.tensor(np.load("x_test.npy")).permute(0, 3, 1, 2) / 255, [224, 224])
    with torch.no_grad():
        expected = classic.classify(classic.model(images)).softmax(1)

    report = score_classic(Path("checkpoint/BEST_VIT_CIFAR.rar"), None, None, "cpu", None, None)
    np.testing.assert_allclose(report.probabilities, expected, atol=1e-4)
    tested = command("--mode", "test", "--test_model_name", "BEST_VIT_CIFAR.rar")
    assert tested["accuracy"] == (expected.argmax(1).numpy() == [0, 1, 2]).mean()
    Path("checkpoint/BEST_VIT_CIFAR.rar").unlink()


def test_training_without_compile_does_not_wait_for_the_compilers_imports():
    script = (
        "import sys, cifarlab as cl\n"
        "for recipe in ('cnn', 'simple-cnn'): cl.train('digits', recipe, steps=2, limit=100).extend()\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "torch.optim" in loaded.split() and "torch._dynamo" not in loaded.split()


def test_folds_and_suspect_labels(command):
    quick = [
        "--data",
        "digits",
        "--test-fraction",
        "0.8",
        "--recipe",
        "simple-cnn",
        "--epochs",
        "1",
        "--folds",
        "2",
    ]
    folds = command(*quick, "--name", "folds")
    assert folds == cl.open_run("folds").summary()
    for _ in range(2):  # Its own file is overwritten.
        listed = command("--mode", "labels", *quick, "--out", "suspects.csv")["labels"]
    lines = Path("suspects.csv").read_text().splitlines()
    assert lines[0].startswith("id,label,suggested,score") and len(lines) == len(listed) + 1
    Path("mine.csv").write_text("id,label\n")
    assert main(["--mode", "labels", *quick, "--out", "mine.csv"]) == 2
