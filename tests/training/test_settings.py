from pathlib import Path

import pytest

from cifarlab import resolving
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Experiment, recipe_names


def resolve(recipe=None, **keywords):
    return resolving.resolve(keywords | {"recipe": recipe}).experiment


def from_yaml(content, **keywords):
    Path("my.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve(config="my.yaml", **keywords)


def test_keywords_override_the_file_which_overrides_the_recipe():
    experiment = from_yaml("recipe: cnn\nlr: 2e-5\nepochs: 3\noptimizer_args: {shrink: 1e-8}", epochs="4")
    assert (experiment.model, experiment.lr, experiment.epochs) == ("fast-cnn", 2e-5, 4)
    assert experiment.optimizer_args == {"shrink": 1e-8}


def test_a_file_as_windows_saves_it():
    assert from_yaml("\ufeff# réglages\r\n\r\nRecipe: cnn\r\nBatch-Size: 32\r\n") == resolve(
        "cnn", batch_size=32
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "epoch: 3\nlr: fast",
            r"(?s)my.yaml: lr is 'fast'.*my.yaml: 'epoch' is not a setting. Did you mean 'epochs'",
        ),
        ("lr: 0,01", "lr is '0,01'"),
        ("lr: .nan", "finite"),
        ("epochs: 1\nepochs: 2", "line 2: 'epochs' is given twice"),
        ("model_args:\n\twidth: 3", "line 2.*spaces"),
        ("recipe: cn", "Did you mean 'cnn'"),
        ("budget: soon", "such as 90s"),
        ("- epochs", "key: value"),
        ("# é".encode("latin-1"), "UTF-8"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("# padding\n" * 30_000, "limit"),
        ("a: " + "[" * 3000 + "]" * 3000, "limit"),
        ("a: &a [*a]", "limit"),
        ("k0: &k0 [x, x]\n" + "".join(f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}]\n" for n in range(30)), "aliases"),
    ],
    ids=range(14),
)
def test_a_bad_file_names_the_cause(content, message):
    with pytest.raises(CifarlabError, match=message):
        from_yaml(content)


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("90s", 90), ("5min", 300), ("1.5 h", 5400)])
def test_a_budget_replaces_the_recipes_epochs(text, seconds):
    experiment = resolve("cnn", budget=text)
    assert (experiment.budget, experiment.epochs) == (seconds, None)


@pytest.mark.parametrize("name", recipe_names())
def test_recipes_survive_storing(name):
    experiment = resolve(name)
    assert Experiment(**experiment.model_dump(mode="json")) == experiment


def test_another_model_drops_the_recipes_arguments():
    assert resolve("cnn", model="resnet18").model_args == {}
    assert resolve("cnn", model_args='{"depth": 3}').model_args == {"widths": [32, 96, 128], "depth": 3}
