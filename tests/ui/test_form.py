import pytest
from torch import nn

from cifarlab import resolving
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Experiment, recipe_names
from cifarlab.ui.form import SettingsForm, departures

EXTREME = {"lr": 2e-5, "weight_decay": 0, "epochs": 500, "seed": 2**63 - 1, "momentum": 0.123456789012}


def resolve(recipe=None, **keywords):
    return resolving.resolve(keywords | {"recipe": recipe}).experiment


def experiment_of(form):
    return resolve(form.recipe, **form.settings)


def test_every_setting_has_a_field():
    assert set(SettingsForm().fields) == set(Experiment.model_fields)


@pytest.mark.parametrize("recipe", recipe_names())
def test_settings_pass_through_unchanged(recipe):
    assert experiment_of(SettingsForm(recipe)) == resolve(recipe)
    expected = resolve(recipe, **EXTREME)
    given, typed, attached = SettingsForm(recipe, **EXTREME), SettingsForm(recipe), SettingsForm()
    for key in EXTREME:
        typed.fields[key].value = given.fields[key].value
    attached.load({"recipe": recipe} | departures(recipe, expected.model_dump(mode="json")))
    assert experiment_of(given) == experiment_of(typed) == experiment_of(attached) == expected


def test_fields_show_what_will_really_be_used():
    form = SettingsForm("cnn")
    form.fields["budget"].value = "2min"
    assert form.fields["epochs"].value == ""
    form.fields["lr"].value = ""
    assert float(form.fields["lr"].placeholder) == experiment_of(form).lr == resolve("cnn").lr


def test_a_bad_value_is_explained_and_kept_for_mending():
    form = SettingsForm("cnn")
    form.fields["lr"].value = "fast"
    assert "lr is &#x27;fast&#x27;" in form.problem.value and form.fields["lr"].value == "fast"
    form.fields["lr"].value = "1e-3"
    assert form.problem.value == ""
    with pytest.raises(CifarlabError, match="Did you mean 'epochs'"):
        SettingsForm(epoch=3)


def test_picking_a_recipe_loads_its_values_and_keeps_the_rest():
    form = SettingsForm("cnn", lr=0.5, seed=7)
    form.recipe_picker.value = "vit"
    assert experiment_of(form) == resolve("vit", seed=7)


def test_the_users_own_model_survives_the_pickers():
    form = SettingsForm(model=nn.Linear, model_args={"in_features": 4})
    form.recipe_picker.value = "cnn"
    assert form.settings == {"model": nn.Linear, "model_args": {"in_features": 4}}
    own = form.fields["model"].value
    form.fields["model"].value = "simple-cnn"
    form.fields["model"].value = own
    assert form.settings["model"] is nn.Linear
