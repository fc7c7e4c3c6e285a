"""step=, callbacks=, metric= and log_to=."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import own_methods
import pytest
import torch
from own_code import NOISY, Mlp, same_weights, without_seconds
from own_methods import EXAMPLES, Distil, GradientNorm, Restless, sam, step, worst_class
from sklearn import metrics
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from torch import nn
from torch.nn import functional

import cifarlab as cl
from cifarlab.cli import main

QUICK = {"model": Mlp, "epochs": 2, "limit": 300, "device": "cpu", "progress": False}
PLAIN = {"normalize": "none", "precision": "float32", "schedule": "constant", "warmup": 0, "device": "cpu"}


def small_cnn(num_classes):
    block = nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*block, nn.Flatten(), nn.Linear(64, num_classes))


def take(run, count):
    for taken in run.steps():
        if taken.step == count:
            break


@pytest.mark.parametrize("example", [example for example in EXAMPLES if "cl.train" in example])
def test_the_manuals_examples_are_short_and_learn(digits, example):
    namespace = {"__name__": "__main__", "cl": cl, "torch": torch, "F": torch.nn.functional, "data": digits}
    exec(example, namespace)
    assert len(example.splitlines()) <= 25 and namespace["run"].val_accuracy > 0.8


def test_the_usual_step_written_out_gives_the_usual_run(digits):
    settings = NOISY | {
        "recipe": "cnn",
        "model_args": {"widths": [8, 16]},
        "accumulate": 2,
        "progress": False,
    }
    usual, own = cl.train(digits, **settings), cl.train(digits, step=step, **settings)
    assert usual.name != own.name and without_seconds(usual) == without_seconds(own)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_sam_and_the_gradient_norm_match_a_hand_written_loop(digits, accumulate):
    rows = []

    def noting(model, batch):
        rows.append(batch.index)
        return sam(model, batch)

    settings = {"optimizer": "SGD", "lr": 0.1, "weight_decay": 0, "steps": 8, "batch_size": 64} | PLAIN
    run = cl.Run(
        digits, model=small_cnn, step=noting, callbacks=[GradientNorm], accumulate=accumulate, **settings
    )
    model, norms = copy.deepcopy(run.model), []
    history = run.fit(progress=False).history
    x, y = torch.tensor(digits.train.images).permute(0, 3, 1, 2) / 255, torch.tensor(digits.train.labels)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    assert len(rows) == 8 * accumulate
    for start in range(0, len(rows), accumulate):
        optimizer.zero_grad()
        for index in rows[start : start + accumulate]:
            slopes = torch.autograd.grad(
                functional.cross_entropy(model(x[index]), y[index]), model.parameters()
            )
            length = torch.cat([slope.flatten() for slope in slopes]).norm()
            moved = {
                name: w + 0.05 * s / length
                for (name, w), s in zip(model.named_parameters(), slopes, strict=True)
            }
            spare = {name: buffer.clone() for name, buffer in model.named_buffers()}
            outputs = torch.func.functional_call(model, moved | spare, x[index])
            (functional.cross_entropy(outputs, y[index]) / accumulate).backward()
        norms.append(torch.cat([weight.grad.flatten() for weight in model.parameters()]).norm().item())
        optimizer.step()
    torch.testing.assert_close(run.model.state_dict(), model.state_dict(), rtol=1e-4, atol=1e-5)
    assert history["gradient_norm"].tolist() == pytest.approx([np.mean(norms)], rel=1e-4)
    assert cl.open_run(run.name, step=noting).callbacks[0].largest == pytest.approx(max(norms), rel=1e-4)


def test_distillation_has_the_papers_gradient_and_leaves_the_teacher_alone():
    teacher, student, images = Mlp().eval(), Mlp(dropout=0), torch.randn(6, 1, 8, 8)
    outputs = student(images).detach().requires_grad_()
    batch = type("Batch", (), {"images": images, "loss": lambda self, outputs: 0})()
    Distil(teacher, temperature=3.0, share=1.0)(lambda _: outputs, batch)["loss"].backward()
    expected = 3 * ((outputs / 3).softmax(1) - (teacher(images) / 3).softmax(1)) / 6
    torch.testing.assert_close(outputs.grad, expected)


def test_own_methods_resume_bit_for_bit_after_a_kill_and_log_each_step_once(digits):
    Path("killing.py").write_text(
        "import os\nclass Kill:\n    def after_step(self, run, step):\n"
        "        if step.step == 9:\n            os.kill(os.getpid(), 9)\n"
    )
    Path("run.yaml").write_text(
        "data: digits\nmodel: own_code:Mlp\nstep: own_methods:sam\nmetric: own_methods:worst_class\nepochs: 3\n"
        "callbacks: [own_methods:Restless, own_methods:GradientNorm]\n"
        "limit: 400\nbatch_size: 64\nmixup: 0.2\nema: 0.9\n"
    )
    script = (
        "import cifarlab as cl, torch; from cifarlab.stored import saver; saver.WORK_PER_SAVE = 0;"
        "from cifarlab.analysis.tensorboard import TensorBoardLog as Log;"
        "flush = type('Flush', (), {'after_step': lambda *_: log._writer.flush()}); log = Log();"
        f"torch.set_num_threads({torch.get_num_threads()});"
        "cl.train(config='run.yaml', name='broken', device='cpu', log_to=[log, flush, 'killing:Kill'])"
    )
    paths = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    killed = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": paths}, timeout=600
    )
    assert abs(killed.returncode) == 9 and cl.open_run("broken").loop.progress.step == 6

    broken = cl.open_run("broken", device="cpu", log_to="tensorboard").fit(progress=False)
    unbroken = cl.train(config="run.yaml", name="unbroken", device="cpu", progress=False)
    assert without_seconds(broken) == without_seconds(unbroken) and same_weights(broken.model, unbroken.model)
    assert broken.history["validations"].tolist() == [1, 2, 3]
    logged = {}
    for file in Path("tensorboard/broken").iterdir():
        for event in LegacyEventFileLoader(str(file)).Load():
            for value in event.summary.value:
                logged.setdefault(value.tag, []).append((event.step, value.simple_value))
    assert [at for at, _ in logged["batch_loss"]] == list(range(1, 19))
    np.testing.assert_allclose(logged["val_loss"], broken.history[["step", "val_loss"]], rtol=1e-6)
    broken.delete()
    assert not list(Path("tensorboard/broken").iterdir())


def test_a_callbacks_state_survives_a_stop_in_mid_epoch_and_is_not_the_users(digits):
    callback, settings = Restless(), NOISY | {"model": Mlp}
    for stop in (2, 7):
        take(cl.Run(digits, name="broken", callbacks=[callback], **settings), stop)
    broken, unbroken = (
        cl.train(digits, name=name, callbacks=[callback], progress=False, **settings)
        for name in ("broken", "whole")
    )
    assert without_seconds(broken) == without_seconds(unbroken)
    assert (callback.validations, broken.callbacks[0].validations, broken.callbacks[0].counts.total()) == (
        0,
        3,
        18,
    )


def test_records_views_and_changes_to_the_model_survive_a_stop(digits):
    settings = QUICK | {"model": small_cnn, "batch_size": 32, "callbacks": [own_methods.Bookkeeping()]}
    settings.pop("progress")
    take(cl.Run(digits, name="broken", **settings), 11)
    broken, whole = (cl.Run(digits, name=name, **settings).fit(False) for name in ("broken", "whole"))
    assert without_seconds(broken) == without_seconds(whole) and same_weights(broken.model, whole.model)
    one, other = broken.callbacks[0], whole.callbacks[0]
    assert (one.notes, one.pairs, one.phase) == (other.notes, other.pairs, own_methods.Phase.MAIN)
    assert same_weights(one.first, other.first) and one.names.tolist() == ["a", "b"]


@pytest.mark.parametrize("optimizer", ["adamw", "SGD", lambda params, lr: torch.optim.Adam(params, lr)])
def test_a_layer_that_is_unfrozen_later_trains(digits, optimizer):
    class Thaw:
        def before_step(self, training):
            if training.step == 2:
                training.model.requires_grad_(True)

    model = small_cnn(10)
    model[0].requires_grad_(False)
    run = cl.train(digits, callbacks=[Thaw], optimizer=optimizer, **QUICK | {"model": model})
    assert not torch.equal(run.model[0].weight, model[0].weight)


def test_an_optimizer_function_gets_plain_weights_and_layer_decay_still_acts(digits):
    def optimizer(params, lr):
        return torch.optim.SGD([weight for weight in params if weight.requires_grad], lr)

    run = cl.Run(digits, model=small_cnn, optimizer=optimizer, lr=0.1, layer_decay=0.5)
    rates = {w: group["lr"] for group in run.loop.training.optimizer.param_groups for w in group["params"]}
    assert [rates[weight] for weight in run.model.parameters()] == [0.05] * 4 + [0.1] * 2


def test_a_budget_times_steps_without_leaving_a_trace_in_callbacks(digits, steady_pace):
    run = cl.train(
        digits, model=Mlp, budget="3s", steps=5, callbacks=[Restless()], device="cpu", progress=False
    )
    plain = cl.train(digits, model=Mlp, steps=5, callbacks=[Restless()], device="cpu", progress=False)
    assert without_seconds(run) == without_seconds(plain)


def test_a_callback_stops_the_run_with_a_validation(digits):
    class Enough:
        def after_step(self, training):
            if training.step == 2:
                training.stop()

    run = cl.train(digits, callbacks=[Enough()], **QUICK)
    assert (run.status, run.history["step"].tolist()) == ("stopped early", [2])
    assert run.extend(1, progress=False).status == "finished"


def test_a_step_that_is_a_module_learns_and_is_saved(digits):
    class Tempered(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.ones(()))

        def forward(self, model, batch):
            return {
                "loss": functional.cross_entropy(model(batch.images) * self.scale, batch.labels),
                "scale": self.scale,
            }

    settings = NOISY | {"model": Mlp, "step": Tempered()}
    take(cl.Run(digits, name="broken", **settings), 4)
    broken, whole = (cl.train(digits, name=name, progress=False, **settings) for name in ("broken", "whole"))
    assert without_seconds(broken) == without_seconds(whole) and whole.history["scale"].nunique() == 3
    assert whole.history["train_accuracy"].isna().all() and settings["step"].scale == 1


def test_a_batch_holds_what_the_manual_says(digits):
    seen = []

    def spy(model, batch):
        seen.append((batch.step, batch.index, batch.images, batch.labels))
        return step(model, batch)

    run = cl.train(digits, step=spy, **QUICK)
    assert [each[0] for each in seen] == list(range(6))
    for _, index, images, labels in seen:
        torch.testing.assert_close(images, run.preprocess(digits.train.images[index]))
        assert labels.tolist() == digits.train.labels[index].tolist()


@pytest.mark.parametrize("retain", [False, True])
def test_a_step_may_return_the_loss_on_which_it_ran_backward(digits, retain):
    def eager(model, batch):
        result = step(model, batch)
        result["loss"].backward(retain_graph=retain)
        return result

    for precision in ("float32", "float16"):
        own, usual = (
            cl.train(digits, step=each, accumulate=2, precision=precision, optimizer="sgd", **QUICK)
            for each in (eager, None)
        )
        assert own.history.train_loss.tolist() == pytest.approx(usual.history.train_loss.tolist(), rel=1e-2)


ORACLES = {
    "balanced_accuracy": lambda y, p: metrics.balanced_accuracy_score(y, p.argmax(1)),
    "f1": lambda y, p: metrics.f1_score(y, p.argmax(1), average="macro"),
    "auc": lambda y, p: metrics.roc_auc_score(y, p, multi_class="ovr"),
    "top5": lambda y, p: metrics.top_k_accuracy_score(y, p, k=5),
    worst_class: lambda y, p: metrics.recall_score(y, p.argmax(1), average=None).min(),
}


@pytest.mark.parametrize("metric", ORACLES)
def test_metrics_agree_with_scikit_learn(digits, metric):
    run = cl.train(digits, metric=metric, **QUICK | {"limit": None})
    name, report, tested = getattr(metric, "__name__", metric), run.validate(), cl.open_run(run.name).test()
    assert run.best[f"val_{name}"] == run.history[f"val_{name}"].max()
    assert run.best[f"val_{name}"] == pytest.approx(ORACLES[metric](report.labels, report.probabilities))
    assert tested.metric == (name, pytest.approx(ORACLES[metric](tested.labels, tested.probabilities)))


def test_a_metric_decides_the_best_epoch_patience_and_comparisons(digits):
    worse = cl.Metric(
        "right", lambda outputs, labels: (outputs.argmax(1) == labels).sum(), higher_is_better=False
    )
    settings = QUICK | {"epochs": 20, "patience": 2, "metric": worse, "limit": None, "seeds": 2}
    quick, slow = (
        cl.train(digits, name="quick", **settings),
        cl.train(digits, name="slow", lr=1e-4, **settings),
    )
    assert (quick[0].status, quick[0].best["epoch"], len(quick[0].history)) == ("stopped early", 1, 3)
    comparison = cl.compare([quick, slow])
    assert comparison.differences[0]["better"] == "slow" and "validation right" in str(comparison)
    assert comparison.table.right["quick"] == np.mean([run.best["val_right"] for run in quick])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"step": "sam"}, "module:name"),
        ({"step": lambda model, batch: None}, "must return"),
        ({"step": lambda model, batch: model(batch.images).sum().detach()}, "no gradient"),
        ({"step": lambda model, batch: {"loss": model(batch.images).sum(), "lr": 1}}, "Cannot log 'lr'"),
        ({"step": lambda model, batch: model(batch.images).sum(), "label_smoothing": 0.1}, "batch.loss"),
        ({"step": Distil}, "needs arguments"),
        ({"callbacks": [print]}, "has no hook"),
        (
            {"callbacks": [type("Late", (cl.Callback,), {"after_backwards": print})]},
            "Did you mean 'after_backward'",
        ),
        (
            {
                "callbacks": [
                    type("Slow", (), {"set_up": lambda _, t: torch.optim.lr_scheduler.LinearLR(t.optimizer)})
                ]
            },
            "Set training.lr",
        ),
        ({"metric": "balanced"}, "balanced_accuracy"),
        ({"metric": "f1", "val_fraction": 0}, "needs validation images"),
        ({"metric": lambda outputs, labels: outputs}, "not one number"),
        ({"log_to": "tensorbord"}, "Did you mean 'tensorboard'"),
    ],
)
def test_a_mistake_is_named(digits, settings, message):
    with pytest.raises(cl.CifarlabError, match=message):
        cl.train(digits, **QUICK | settings)


def test_an_observer_is_no_part_of_the_experiment(digits, capsys):
    first = cl.train(digits, log_to=own_methods.Announce, **QUICK)
    assert len(capsys.readouterr().out.splitlines()) == 2
    assert cl.train(digits, log_to="tensorboard", **QUICK).name == first.name and first.store.log_files


def test_a_saved_config_repeats_the_run_from_the_command_line(digits):
    own = {"step": sam, "callbacks": [GradientNorm], "metric": "f1", "lr": 2e-5}
    run = cl.train(digits, name="first", **QUICK, **own).extend(1, progress=False)
    run.save_config("first.yaml")
    assert main(["--config", "first.yaml", "--name", "second", "--device", "cpu", "--quiet"]) == 0
    assert without_seconds(cl.open_run("second")) == without_seconds(run)
    flags = "--model own_code:Mlp --step own_methods:sam --callbacks own_methods:GradientNorm --metric f1 --lr 2e-5"
    assert (
        main(f"--data digits --epochs 2 --limit 300 --name first --log-to tensorboard {flags}".split()) == 0
    )


def test_a_saved_config_asks_for_what_it_cannot_hold_and_replaces_no_other_file(digits):
    data, loss = cl.load_data(digits.train.images, digits.train.labels), nn.CrossEntropyLoss(torch.rand(10))
    run = cl.train(data, loss=loss, **QUICK)
    for _ in range(2):
        run.save_config("first.yaml")
    for given, missing in (({"data": data}, "loss"), ({"loss": loss}, "data")):
        with pytest.raises(cl.CifarlabError, match=f"Give {missing} too"):
            cl.train(config="first.yaml", **given)
    assert cl.train(data, config="first.yaml", loss=loss).name == run.name
    Path("mine.yaml").write_text("epochs: 1")
    with pytest.raises(cl.CifarlabError, match="did not write it"):
        run.save_config("mine.yaml")
