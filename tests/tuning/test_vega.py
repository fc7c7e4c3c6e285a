import json
from pathlib import Path

import pytest
import torch
import yaml

import cifarlab as cl
from cifarlab.cli import main
from cifarlab.errors import CifarlabError
from cifarlab.formats.vega import pipeline as vega
from cifarlab.tuning.genes import count_points
from cifarlab.tuning.space import Space

EXAMPLES = Path(__file__).parents[2] / "examples" / "vega"
QUICK = {"limit": 200, "precision": "float32", "progress": False}


def edited(changes, example="search_then_train.yml"):
    """An example with these dotted keys set, or removed where the value is None."""
    document = yaml.safe_load((EXAMPLES / example).read_text())
    for key, value in changes.items():
        *above, last = key.split(".")
        section = document
        for name in above:
            section = section.setdefault(name, {})
        section[last] = value
        if value is None:
            del section[last]
    Path("my.yml").write_text(yaml.safe_dump(document))
    return "my.yml"


def test_a_pipeline_writes_vegas_layout_and_retrains_every_description(capsys, digits):
    command = ["--mode", "search", "--config", edited({}), "--data", "digits", "--limit", "200", "--json"]
    assert main(command) == 0
    result = json.loads(capsys.readouterr().out)
    task, trials = Path("tasks/example"), cl.open_study(result["name"]).trials
    for number, row in enumerate(trials.to_dict("records"), 1):
        description = json.loads((task / f"output/explore/model_desc_{number}.json").read_text())
        assert list(description) == ["type", "modules", "custom"]
        assert description["custom"]["name"] == "SimpleCnn"
        assert description["custom"]["conv_layer_1"] == {
            "kernel_size": 3,
            "filters": row["conv_layer_1.filters"],
        }
        assert json.loads((task / f"workers/explore/{number}/performance.txt").read_text()) == [
            100 * row["val_accuracy"]
        ]
        for step in ("explore", "finish"):
            weights = torch.load(task / f"workers/{step}/{number}/model.pth", weights_only=True)
            cl.SimpleCnn(description, input_shape=(1, 8, 8)).load_state_dict(weights)
    assert len(trials) == len(result["retrained"]) == 3
    settings = cl.open_run(result["retrained"][0]["name"]).settings
    wanted = {
        "epochs": 4,
        "optimizer": "SGD",
        "lr": 0.05,
        "momentum": 0.9,
        "weight_decay": 5e-4,
        "grad_clip": 5,
    }
    wanted |= {"schedule": "CosineAnnealingLR", "batch_size": 64, "val_fraction": 0.1, "crop_fill": "zeros"}
    assert {key: settings[key] for key in wanted} == wanted
    assert main(command) == 0 and json.loads(capsys.readouterr().out) == result
    with pytest.raises(CifarlabError, match="results of other work"):
        cl.search(digits, config="my.yml", seed=1, **QUICK)


def test_a_file_does_not_balance_skewed_classes(digits):
    images, labels = digits.train.images, digits.train.labels.clip(0, 1)
    study = cl.search((images, labels), config=edited({}), trials=1, epochs=1, **QUICK)
    assert [run.settings["balance"] for run in (study.best, *study.retrained)] == [False, False]


def test_the_example_space_and_what_a_silent_file_gets(digits):
    step = vega.read_pipeline(EXAMPLES / "search.yml").steps[0]
    space = Space(None, step.settings | vega.model_settings(step.space, ""))
    assert count_points(space.genes) == 233_280 and space.genes == Space("simple-cnn", {}).genes
    study = cl.search(digits, config=EXAMPLES / "search.yml", trials=2, epochs=1, **QUICK)
    settings = study.best.settings
    assert (settings["optimizer"], settings["lr"], settings["schedule"]) == ("adamw", 0.01, "one-cycle")
    longer = cl.search(digits, config=EXAMPLES / "search.yml", trials=5, epochs=1, **QUICK)
    assert [longer.output] == [study.output] == list(Path("tasks").absolute().iterdir())
    assert len(list(study.output.glob("workers/explore/*/model.pth"))) == 5


def test_spellings_met_in_the_wild_mean_the_same():
    def read(changes):
        step = vega.read_pipeline(edited(changes)).steps[0]
        return step.settings, vega.model_settings(step.space, "")

    assert read({}) == read(
        {
            "explore.search_space.modules": None,
            "explore.search_space.module": ["custom"],
            "explore.search_space.custom.name": None,
            "explore.search_space.custom.type": "SimpleCnnModel",
            "explore.dataset.common": None,
            "explore.dataset.train": {"batch_size": 64, "shuffle": False, "num_workers": 8},
            "explore.dataset.val": {"batch_size": 999, "train_portion": 0.9},
            "explore.trainer.optim": {
                "type": "SGD",
                "params": {"lr": 0.05, "momentum": 0.9, "weight_decay": 5e-4},
            },
        }
    )


def test_a_torch_class_gets_just_its_arguments_and_their_lists_are_not_choices(digits):
    changes = {
        "pipeline": ["explore"],
        "explore.trainer.optim": {"type": "Adam", "lr": "1e-3", "betas": [0.5, 0.9]},
    }
    changes["explore.trainer.lr_scheduler"] = {"type": "MultiStepLR", "milestones": [1, 5], "gamma": 0.5}
    run = cl.search(digits, config=edited(changes), trials=1, **QUICK).best
    group = run.loop.training.optimizer.param_groups[0]
    assert (list(group["betas"]), group["weight_decay"], run.history.lr.tolist()) == (
        [0.5, 0.9],
        0,
        [1e-3, 5e-4],
    )


@pytest.mark.parametrize(
    "custom",
    [
        {"name": "search_models:perceptron", "width": [4, 8]},
        {"name": "search_models:Described", "hidden": {"width": [4, 8]}},
    ],
)
def test_the_users_own_network_and_algorithm(digits, custom):
    changes = {
        "explore.search_space.custom": custom,
        "explore.search_algorithm.type": "search_models:LastChoice",
    }
    study = cl.search(digits, config=edited(changes), **QUICK)
    assert study.trials.parameters.tolist() == [610, 310]
    assert [run.loop.record.parameters for run in study.retrained] == [610, 310]


def test_full_training_alone_from_one_description_and_the_files_own_data(digits):
    description = {
        "modules": ["custom"],
        "custom": {"name": "SimpleCnn", "fully_connect": {"output_unit": 7}},
    }
    Path("net.json").write_text(json.dumps(description, indent="\t"))
    changes = {
        "pipeline": ["finish"],
        "finish.pipe_step.models_folder": None,
        "finish.model.model_desc_file": "net.json",
    }
    changes["finish.dataset.common"] = {"data_path": "digits", "train_portion": 1}
    result = cl.search(config=edited(changes), **QUICK)
    assert result.best.settings["model_args"]["desc"] == {"fully_connect": {"output_unit": 7}}
    assert result.summary()["best_val_accuracy"] is None and result.best.settings["batch_size"] == 64


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"explore.trainer.horovod": True}, "explore.trainer.horovod is not a known key"),
        ({"explore.trainer.callbacks": "Prune"}, "explore.trainer.callbacks"),
        ({"explore.trainer.metric": {"type": "accuracy", "topk": [5]}}, "metric.topk"),
        ({"general.task.output_subpath": "out"}, "output_subpath is 'out'"),
        ({"finish.trainer.epoch": 3}, "finish.trainer.epoch .*Did you mean 'epochs'"),
        ({"explore.trainer.optim": "Adam"}, "explore.trainer.optim is 'Adam'.*keys type, params"),
        ({"general.backend": "tensorflow"}, "general.backend is 'tensorflow'"),
        ({"general.task.task_id": "../up"}, "task_id is '../up'"),
        ({"genral": {}}, "Did you mean 'general'"),
        ({"pipeline": ["explor"]}, "pipeline names 'explor'"),
        ({"explore.pipe_step.type": "HpoPipeStep"}, "pipe_step.type is 'HpoPipeStep'"),
        ({"explore.search_algorithm.type": "BackboneNas"}, "search_algorithm.type is 'BackboneNas'"),
        ({"explore.search_space.custom.name": "ResNetVariant"}, "custom.name is 'ResNetVariant'"),
        ({"explore.search_space.custom.conv_layer_0.stride": [1, 2]}, "conv_layer_0.stride"),
        ({"explore.search_space.modules": ["body"]}, "modules is"),
        ({"explore.dataset.train.transforms": [{"type": "Cutout"}]}, "dataset.train.transforms"),
        ({"explore.dataset.common.train_portion": 1}, "never uses the test set"),
        (
            {"explore.dataset.train.train_portion": 0.5, "explore.dataset.valid.train_portion": 0.8},
            "0.5 and 0.8",
        ),
        ({"finish.trainer.ref": "explore.traner"}, "Did you mean 'trainer'"),
        ({"finish.trainer.ref": "finish.trainer"}, "leads back to itself"),
        ({"finish.pipe_step.models_folder": None}, "needs either"),
        ({"finish.pipe_step.models_folder": "nowhere"}, "nowhere"),
        ({"finish.trainer.optim": {"type": "Lamb"}}, "optimizer is 'Lamb'"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name_before_training(digits, changes, message):
    with pytest.raises(CifarlabError, match=message):
        cl.search(digits, config=edited(changes), **QUICK)
    assert not list(Path().rglob("*.safetensors"))


def test_keys_for_vegas_machinery_change_nothing():
    def read(changes):
        task, steps = vega.read_pipeline(edited(changes))
        return task, [vars(step) for step in steps]

    machinery = {
        "general.worker": {"gpus_per_job": 2, "timeout": 5.0},
        "general.cluster": {"master_ip": None, "slaves": []},
        "general.task.output_subpath": "output",
        "explore.evaluator": {"type": "Evaluator", "gpu_evaluator": {"ref": "trainer"}},
        "explore.trainer.report_freq": 50,
        "explore.trainer.horovod": False,
        "explore.trainer.callbacks": None,
        "explore.trainer.metric": {"type": "accuracy", "topk": [1, 5]},
        "explore.dataset.common.download": False,
        "explore.dataset.train.distributed": False,
    }
    assert read(machinery) == read({})


@pytest.mark.parametrize(
    "changes",
    [
        {"explore.search_space.custom": {"name": "DeepNet"}, "explore.trainer.callbacks": "Prune"},
        {"explore.search_space.head": {"DeepNet": {"depth": [1, 2]}}, "explore.search_algorithm.codec": "A"},
        {"finish.model.model_desc": {"modules": ["body"], "body": {"type": "DeepNet"}}},
    ],
)
def test_another_network_is_refused_before_the_keys_that_serve_it(changes):
    with pytest.raises(CifarlabError, match="is 'DeepNet'. Of Vega's networks only SimpleCnn runs"):
        vega.read_pipeline(edited(changes))


def test_a_missing_data_path_says_what_stands_in_for_it():
    with pytest.raises(CifarlabError, match="explore.dataset.*nowhere.*--data"):
        cl.search(config=edited({"explore.dataset.common.data_path": "nowhere/"}))


def test_overwriting_a_task_leaves_nothing_of_the_old_one(digits):
    config = edited({})
    cl.search(digits, config=config, trials=2, epochs=1, **QUICK)
    cl.search(digits, config=config, trials=1, epochs=1, overwrite=True, **QUICK)
    left = [path.name for path in Path("tasks/example").glob("*/finish/[!.]*")]
    assert sorted(left) == ["1", "model_desc_1.json"]


def test_a_task_retrained_on_other_data_of_the_same_name_is_not_overwritten(digits):
    Path("net.json").write_text(json.dumps({"modules": ["custom"], "custom": {"name": "SimpleCnn"}}))
    config = edited({"pipeline": ["finish"], "finish.pipe_step.models_folder": "."})
    x, y = digits.train.images, digits.train.labels
    cl.search(cl.load_data(x, y), config=config, epochs=1, **QUICK)
    with pytest.raises(CifarlabError, match="results of other work"):
        cl.search(cl.load_data(x, y[::-1]), config=config, epochs=1, **QUICK)


def test_a_network_named_by_a_flag_gets_its_description(digits):
    custom = {"name": "Mine", "hidden": {"width": [4, 8]}}
    config = edited({"pipeline": ["explore"], "explore.search_space.custom": custom})
    study = cl.search(digits, config=config, model="search_models:Described", **QUICK)
    assert sorted(study.trials.parameters) == [310, 610]
