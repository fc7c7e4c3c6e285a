import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from matplotlib import pyplot

import cifarlab as cl
from cifarlab.api.problem import prepare_problem, train_problem
from cifarlab.cli import main
from cifarlab.errors import CifarlabError, DivergedError
from cifarlab.formats.layered.dense import dense_network, flat_weights, load_weights
from cifarlab.formats.layered.direct_step import Backpropagation
from cifarlab.formats.layered.problem import read_problem
from cifarlab.formats.layered.problem_sgd import ProblemSGD
from cifarlab.training import costs

REPOSITORY = Path(__file__).parents[2]
EXAMPLES = REPOSITORY / "examples" / "problems"


@pytest.fixture(scope="module")
def original():
    pytest.importorskip("layered", reason="Needs the original: pip install --no-deps layered")
    return runpy.run_path(str(REPOSITORY / "benchmarks" / "original_layered.py"))["Original"]


def write(layers="Identity 64, Relu 16, Softmax 10", **keys):
    pairs = [layer.split() for layer in layers.split(", ")]
    listed = [{"activation": activation, "size": int(size)} for activation, size in pairs]
    path = Path("problem.yaml")
    path.write_text(yaml.safe_dump({"dataset": "digits", "cost": "CrossEntropy", "layers": listed} | keys))
    return path


TIES = [["1,:,:", "2,:,:"], ["0,3,1:5:2", "-1,2:5,2"]]
PROBLEMS = {
    "momentum": ("Identity 6, Relu 9, Max 7, Softmax 4", {"momentum": 0.9, "weight_decay": 0.01}),
    "plain": ("Sigmoid 6, Sigmoid 9, Identity 4", {"cost": "SquaredError", "weight_decay": 0.1}),
    "saturated": ("Relu 6, Sigmoid 4", {"weight_scale": 40}),
    "tied": ("Identity 6, Relu 5, Sigmoid 5, Sigmoid 5, Softmax 4", {"weight_tying": TIES, "momentum": 0.5}),
    "field": ("Identity 6, SparseField 81, SparseField 324, Softmax 4", {"momentum": 0.9}),
    "range": ("Identity 6, SparseRange 30, SparseRange 20, Softmax 4", {}),
}


@pytest.mark.parametrize("by_autograd", [False, True])
@pytest.mark.parametrize("case", PROBLEMS)
def test_outputs_costs_and_updates_equal_the_originals(original, case, by_autograd):
    layers, keys = PROBLEMS[case]
    path = write(layers, **{"weight_scale": 0.5} | keys)
    theirs, problem = original(path), read_problem(path)
    np.save("start.npy", theirs.weights.flat)
    model, cost = dense_network(**problem.model_args()).double(), getattr(costs, problem.cost)()
    load_weights(model, "start.npy")
    rule = problem.learning_rate, problem.momentum, problem.weight_decay, problem.weight_tying
    optimizer, draw = ProblemSGD(model.parameters(), *rule), np.random.default_rng(1)
    for size in (5, 1, 3):
        inputs, labels = draw.normal(size=(size, 6)), draw.integers(4, size=size)
        batch = torch.tensor(inputs), torch.tensor(labels)
        if by_autograd:
            optimizer.zero_grad()
            loss = cost(outputs := model(batch[0]), batch[1])
            loss.backward()
            optimizer.step()
        else:
            with torch.no_grad():
                loss, outputs = Backpropagation(model, cost, optimizer)(*batch)
        expected, targets = theirs.outputs(inputs), np.eye(4)[labels]
        np.testing.assert_allclose(outputs.detach(), expected, atol=1e-9)
        assert loss.item() == pytest.approx(theirs.cost(expected, targets).sum() / size)
        theirs.update(theirs.examples(inputs, targets))
        np.testing.assert_allclose(
            flat_weights(model), theirs.weights.flat, atol=1e-6 if case == "saturated" else 1e-12
        )


def test_a_weights_file_goes_from_the_original_through_a_run_and_back(original):
    data = cl.load_data("regression")
    layers = "Identity 10, Relu 12, Sigmoid 2"
    path = write(
        layers, dataset="Regression", cost="SquaredError", batch_size=8000, momentum=0.9, weight_decay=0.01
    )
    theirs = original(path)
    np.save("theirs.npy", theirs.weights.flat)
    run = train_problem(path, load="theirs.npy", save="ours", precision="float64", val_fraction=0, epochs=2)
    batch = theirs.examples(data.train.images.reshape(-1, 10), data.train.labels)
    theirs.update(batch)
    theirs.update(batch)
    np.testing.assert_allclose(np.load("ours.npy"), theirs.weights.flat, atol=1e-12, rtol=0)
    outputs = original(path, np.load("ours.npy")).outputs(data.test.images.reshape(-1, 10))
    np.testing.assert_allclose(run.predictor.probabilities(data.test), outputs, atol=1e-6)


def test_float32_gradients_stay_small_where_the_softmax_rounds_to_one():
    scores = torch.tensor([[gap, 0.0, 0.0] for gap in range(5, 40)], requires_grad=True)
    loss = costs.CrossEntropy()(scores.softmax(1), torch.ones(35, dtype=torch.long))
    (35 * loss).backward()
    assert loss.isfinite() and scores.grad.abs().max() < 5 and (scores.grad[:, 1] < 0).all()


def test_first_weights_are_normal_and_tied_and_stay_tied():
    path = write("Identity 64, Relu 40, Relu 40, Relu 40, Softmax 10", weight_tying=TIES[:1], batch_size=50)
    start = dense_network(**read_problem(path).model_args() | {"weight_mean": 3, "weight_scale": 0.5})
    first, second, third, _ = (layer for layer in start.modules() if isinstance(layer, torch.nn.Linear))
    assert (first.weight.mean().item(), first.weight.std().item()) == pytest.approx((3, 0.5), abs=0.05)
    assert first.bias.mean().item() == pytest.approx(3, abs=0.4)
    assert torch.equal(second.weight, third.weight)
    _, _, weight, bias, other_weight, other_bias, _, _ = cl.train(config=path).model.parameters()
    assert torch.equal(weight, other_weight) and torch.equal(bias, other_bias)


def test_long_runs_keep_an_average_that_leaves_the_updates_alone():
    path = write(learning_rate=0.01)
    averaged, plain = train_problem(path), train_problem(path, ema=0)
    assert averaged.history.train_loss.equals(plain.history.train_loss)
    assert not averaged.history.val_loss.equals(plain.history.val_loss)
    for short_or_unvalidated in ({"batch_size": 2}, {"val_fraction": 0}):
        assert prepare_problem(path, **short_or_unvalidated).settings["ema"] == 0


def test_a_problem_resumes_bit_for_bit():
    settings = read_problem(write(momentum=0.9, batch_size=20, learning_rate=0.01)).settings()
    whole = cl.train("digits", name="whole", **settings)
    steps = cl.Run("digits", name="broken", **settings).steps()
    for _ in range(7):
        next(steps)
    steps.close()
    resumed = cl.open_run("broken")
    resumed.fit()
    assert np.array_equal(flat_weights(resumed.model), flat_weights(whole.model))


def test_the_short_command_trains_plots_saves_and_tests_once(capsys):
    pyplot.switch_backend("agg")  # A desktop would get a window.
    assert not main([str(EXAMPLES / "digits.yaml"), "-v", "-s", "weights.npy", "--json", "--name", "mine"])
    assert json.loads(capsys.readouterr().out)["accuracy"] > 0.94
    assert np.load("weights.npy").shape == (65 * 128 + 129 * 10,)
    assert Path("checkpoint/mine/live.png").read_bytes().startswith(b"\x89PNG")
    assert not main(
        ["--mode", "train", "--config", str(EXAMPLES / "digits.yaml"), "-l", "weights", "--epochs", "1"]
    )
    assert cl.open_run().history.train_accuracy.iloc[0] > 0.97


def test_regression_reports_its_error_and_no_accuracy():
    run = cl.train(config=EXAMPLES / "regression.yaml", epochs=2)
    report, test = run.test(), cl.load_data("regression").test
    error = np.mean((run.predictor.probabilities(test) - test.labels) ** 2)
    assert report.error == pytest.approx(error) and error < test.labels.var(0).mean() / 2
    assert "accuracy" not in str(report).lower()


def test_the_generated_data_is_as_defined():
    modulo, regression = cl.load_data("Modulo"), cl.load_data("Regression")
    assert [len(split) for split in (modulo.train, modulo.test)] == [48_000, 12_000]
    numbers = modulo.train.images.reshape(-1, 32) @ 2.0 ** np.arange(32)
    assert set(numbers) == set(range(1023)) and np.array_equal(numbers % 7, modulo.train.labels)
    assert [len(split) for split in (regression.train, regression.test)] == [8_000, 2_000]
    values = np.concatenate([regression.train.images, regression.test.images]).reshape(-1, 10)
    targets = np.column_stack([values.sum(1), values.prod(1)])
    labels = np.concatenate([regression.train.labels, regression.test.labels])
    np.testing.assert_allclose(labels, targets / targets.max(0), atol=1e-6)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_example_trains(path):
    draw = np.random.default_rng(0)
    stand_in = cl.load_data(draw.integers(256, size=(300, 28, 28), dtype=np.uint8), np.arange(300) % 10)
    run = train_problem(path, data=stand_in if path.stem == "fashion" else None, limit=200, epochs=3)
    assert run.history.train_loss.iloc[-1] < run.history.train_loss.iloc[0]


def test_data_is_found_beside_the_file(digits):
    Path("folder").mkdir()
    np.savez("folder/mine.npz", x=digits.train.images, y=digits.train.labels)
    path = write(dataset="mine.npz", batch_size=200).rename("folder/problem.yaml")
    assert train_problem(path).loop.data.name == "mine.npz"


def test_a_diverging_problem_says_so():
    with pytest.raises(DivergedError):
        train_problem(write("Identity 64, Identity 10", cost="SquaredError", learning_rate=50, batch_size=8))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"layers": "Identity 64, Relu 9, rleu 10"},
            r"layers\[2\].activation is 'rleu'. Did you mean 'Relu'\?",
        ),
        (
            {"layers": "Identity 784, Softmax 10"},
            r"layers\[0\].size is 784, but digits has 64 .* Use size: 64",
        ),
        ({"layers": "Identity 64, Softmax 7"}, r"layers\[1\].size is 7, .* Use size: 10"),
        ({"layers": "Identity 64, SparseField 90, Softmax 10"}, r"layers\[1\].size is 90.*81 or 100"),
        ({"layers": "Identity 64, Relu 0, Softmax 10"}, r"layers\[1\].size is 0"),
        ({"layers": "Identity 64"}, "layers has 1"),
        ({"lerning_rate": 0.1}, "lerning_rate is not a known key. Did you mean 'learning_rate'"),
        ({"cost": "CrossEntropyLoss"}, "cost is 'CrossEntropyLoss'. Did you mean 'CrossEntropy'"),
        ({"dataset": "Mnst"}, "dataset is 'Mnst'.* Did you mean 'mnist'"),
        ({"momentum": "high"}, "momentum is 'high'. It should be a valid number"),
        ({"weight_tying": [["0,:,:", "1,:,:"]]}, r"weight_tying\[0\]: '0,:,:' is 65x16, '1,:,:' is 17x10"),
        ({"weight_tying": [["0,2,2", "5,2,2"]]}, r"weight_tying\[0\]\[1\].*no matrix 5. Use 0 to 1"),
        ({"weight_tying": [["0,2,2", "1;2"]]}, r"weight_tying\[0\]\[1\] is '1;2'. Write"),
    ],
)
def test_a_mistake_gets_one_message_with_file_place_and_fix(keys, message):
    with pytest.raises(CifarlabError, match=rf"^problem\.yaml: {message}") as refusal:
        train_problem(write(**keys))
    assert "\n" not in str(refusal.value) and not Path("checkpoint").exists()


def test_bad_weights_files_are_refused_before_training():
    np.save("short.npy", np.zeros(5))
    np.save("objects.npy", np.array([{}]))
    np.save("nan.npy", np.full(1210, np.nan))
    Path("empty.npy").touch()
    files = {
        "short": "1,210 weights",
        "objects": "not a whole",
        "nan": "NaN",
        "empty": "not a whole",
        "gone": "Cannot read",
    }
    for name, message in files.items():
        with pytest.raises(CifarlabError, match=message):
            train_problem(write(), load=name)
    with pytest.raises(CifarlabError, match="folder is missing"):
        train_problem(write(), save="nowhere/weights.npy")
    assert not Path("checkpoint").exists()


def test_sigmoid_outputs_are_the_confidences(digits):
    run = train_problem(write("Identity 64, Sigmoid 10", batch_size=16))
    outputs = run.model(torch.tensor(digits.test.images).float().flatten(1) / 255).detach()
    np.testing.assert_allclose(run.predict(digits.test).confidence, outputs.amax(1), atol=1e-5)
