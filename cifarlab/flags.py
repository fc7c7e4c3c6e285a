"""The command line's flags. Those for settings come from the schema."""

import argparse
import re
from typing import Any, NoReturn

import cifarlab
from cifarlab.data.ingest.options import DATA_KEYS, FOR_OTHER_IMAGES, OPTIONS
from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.experiment import Experiment, recipe_names

SETTINGS = tuple(name for name in Experiment.model_fields if name != "changes")
_EVERYWHERE = ("mode", "json", "root", "quiet")
_READING = ("data", *DATA_KEYS)
_TRAINING = (*_READING, "name", "device", "recipe", "config", "overwrite", "log_to", *SETTINGS)
_USING = ("name", "device", "model", "out")
SEARCH = (
    "space",
    "algorithm",
    "algorithm_args",
    "hurdles",
    "trials",
    "trial_budget",
    "max_parameters",
    "start",
)
GRID = ("variants", "baseline", "paired", "split")
ALLOWED = {
    "train": (*_TRAINING, "files", "seeds", "visual", "load", "save"),
    "test": (*_USING, *_READING, "tta", "precision"),
    "predict": (*_USING, "data", *FOR_OTHER_IMAGES, "tta", "precision", "probabilities"),
    "labels": (*(name for name in _TRAINING if name not in ("name", "overwrite")), "out"),
    "export": (*_USING, "format", "precision"),
    "search": (*_TRAINING, *SEARCH, "workers", "cluster"),
    "grid": (*_TRAINING, *GRID, "files", "seeds", "workers", "cluster", "out"),
    "report": ("files", "name", "device", "model", "split", "out"),
    "compare": ("files", "name", "split", "out"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CifarlabError(f"{message[0].upper()}{message[1:]}. See --help.")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="cifarlab",
        usage="cifarlab [--mode MODE] [options] [problem.yaml | runs to compare]",
        description="Train, test, search and compare networks for small images.",
        epilog="Try: cifarlab --mode train --data digits --recipe cnn, then: cifarlab --mode test",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("files", nargs="*", help="a settings, problem or grid file, or the runs to compare")
    add("--version", action="version", version=cifarlab.__version__)
    add("--mode", choices=list(ALLOWED), help="what to do (default: train)")
    add("--data", help="a named set, a file or a folder (default: four npy files, else cifar10)")
    add("--recipe", help=f"named settings: {', '.join(recipe_names())} (default: vit)")
    add("--config", metavar="FILE", help="a YAML file: settings, a problem, a search or a grid")
    add("--name", help="the run, search or grid (default: a new name, or the latest run)")
    for mode, use in (("train", "--name, when training"), ("test", "--name, or a classic .rar file to test")):
        add(f"--{mode}_model_name", f"--{mode}-model-name", metavar="NAME", help=use)
    add("--root", metavar="DIR", help="the project folder")
    add("--device", help="cpu, cuda, cuda:1 or mps (default: the fastest)")
    add("--seeds", type=int, metavar="N", help="repeat the experiment with N seeds")
    add("--overwrite", action="store_true", help="replace the run of this name")
    add("--log-to", metavar="WHERE", help="tensorboard, or your own observer as module:Name")
    add("--json", action="store_true", help="print the result as one JSON object")
    add("--quiet", action="store_true", help="show no progress")

    add = parser.add_argument_group("data", "The keywords of load_data. Lists take commas.").add_argument
    add("--labels", metavar="FILE", help="the labels of --data, if they are kept apart from the images")
    for split in ("test", "val"):
        add(f"--{split}", metavar="PATH", help=f"the {split} split, if it is kept apart")
        add(f"--{split}-labels", metavar="FILE", help=f"the labels of --{split}")
    add("--data-name", metavar="NAME", help="what to call the data")
    for name, key in DATA_KEYS.items():
        if key in ("flip", "regression"):
            add(flag(name), action=argparse.BooleanOptionalAction, help=OPTIONS[key]["meaning"])
        elif key in OPTIONS:
            add(flag(name), metavar="X", help=OPTIONS[key]["meaning"])
        if key in ("groups", "split_column"):
            add(flag(f"no_{name}"), dest=name, action="store_false", help=f"{name}=False")

    add = parser.add_argument_group("results").add_argument
    add(
        "--out",
        metavar="FILE",
        help="where to write predictions, suspect labels, a model, a picture, a table or a report",
    )
    add("--probabilities", action="store_true", help="predict: add a column for each class")
    add("--format", help="export: onnx or pt2 (default: by the suffix of --out)")
    add("--split", help="compare, grid, report: validation (default) or test")

    add = parser.add_argument_group("search").add_argument
    add("--space", help="simple-cnn or cells")
    add("--algorithm", help="random, evolution, tpe, or an Optuna sampler as module:Name")
    add("--algorithm-args", metavar="JSON", help="keyword arguments for the algorithm")
    add("--hurdles", action="store_true", help="stop weak trials early")
    add("--trials", type=int, metavar="N", help="how many trials the search should have in all")
    add("--trial-budget", metavar="TIME", help="the time for each run; --budget is the whole search's")
    add("--workers", type=int, metavar="N", help="trials or runs at a time on this machine")
    add("--cluster", metavar="ADDRESS", help="a Dask scheduler to run the trials on")
    add("--max-parameters", type=int, metavar="N", help="skip larger networks")
    add("--start", metavar="DESIGN", help="seed evolution with a known design, such as transformer")

    add = parser.add_argument_group(
        "grid", "A setting that is a list is an axis: --mixup [0,0.2]"
    ).add_argument
    add("--variants", metavar="JSON", help="one more axis: names, with the settings that each changes")
    add("--baseline", metavar="JSON", help="the values, label or row to compare with (default: the first)")
    add("--paired", action="store_true", help="judge the differences seed by seed")

    add = parser.add_argument_group("problem files").add_argument
    add("-v", "--visual", action="store_true", help="plot cost and error while training")
    add("-l", "--load", metavar="FILE", help="start from these weights")
    add("-s", "--save", metavar="FILE", help="save the weights here")

    add = parser.add_argument_group("settings", "Flags override --config and --recipe.").add_argument
    for name in SETTINGS:
        field = Experiment.model_fields[name]
        if field.annotation in (bool, bool | None):
            add(flag(name), action=argparse.BooleanOptionalAction, help=field.description)
        else:
            add(flag(name), metavar="JSON" if name.endswith("_args") else "X", help=field.description)
    return parser


def parse(arguments: list[str]) -> dict[str, Any]:
    """Only the flags that were given, each checked to mean something in this mode."""
    parser = make_parser()
    # Flags may be spelt with underscores too, as the settings are.
    spelt = [re.sub(r"^--[^=]*", lambda name: name[0].replace("_", "-"), argument) for argument in arguments]
    options, unknown = parser.parse_known_intermixed_args(spelt)
    if unknown:
        hint = did_you_mean(unknown[0].partition("=")[0], parser._option_string_actions)
        raise CifarlabError(f"{unknown[0]} is not an option.{hint} See --help.")
    given = {name: value for name, value in vars(options).items() if value != []}
    mode = given.setdefault("mode", "train")
    trained, tested = given.pop("train_model_name", ""), given.pop("test_model_name", "")
    if alias := {"train": trained.removesuffix(".rar"), "test": tested or trained}.get(mode, tested):
        given.setdefault("name", alias)
    for split in [split for split in ("test", "val") if f"{split}_labels" in given]:
        if split not in given:
            raise CifarlabError(f"--{split}-labels is given without --{split}, its images. Give both.")
        given[split] = (given[split], given.pop(f"{split}_labels"))
    for name in given.keys() - {*ALLOWED[mode], *_EVERYWHERE}:
        what = repr(given["files"][0]) if name == "files" else flag(name)
        raise CifarlabError(f"{what} has no meaning with --mode {mode}. See --help.")
    return given
