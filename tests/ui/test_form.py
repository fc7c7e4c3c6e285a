import pytest
from torch import nn

import cifarlab as cl
from cifarlab import resolving
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Experiment, recipe_names
from cifarlab.ui.form import SettingsForm
from cifarlab.ui.run_job import departures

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


def test_each_setting_is_laid_out_once_under_a_plain_label():
    def leaves(widget):
        return [leaf for child in getattr(widget, "children", ()) for leaf in leaves(child)] or [widget]

    form = SettingsForm("cnn")
    placed = leaves(form.widget)
    assert all(placed.count(field) == 1 and "_" not in field.description for field in form.fields.values())


def test_the_values_shown_are_those_that_the_run_uses(tmp_path):
    data, form = cl.load_data("digits"), SettingsForm("cnn", cutout=6)
    assert form.fields["batch_size"].description == "Batch size, at most"
    form.use_data(data)
    run = cl.Run(data, root=tmp_path, **form.typed)
    assert form.fields["batch_size"].value == str(run.settings["batch_size"]) == "26"
    assert form.fields["crop"].value == "1"  # An eighth of the side.
    assert (form.fields["cutout"].value, form.fields["cutout"].description[-11:]) == ("6", "(in use: 4)")
    assert form.typed == {"recipe": "cnn", "cutout": 6}
    form.show(form.typed, run.settings)
    assert (form.fields["crop"].value, form.fields["batch_size"].value) == ("1", "26")
    form.show(form.typed)
    form.fields["batch_size"].value = "500"
    assert form.typed["batch_size"] == "500" and form.fields["batch_size"].description == "Batch size"


def test_what_auto_will_choose_is_not_shown_as_settled():
    form = SettingsForm("auto", batch_size=8)
    assert (form.fields["lr"].value, form.fields["lr"].placeholder) == ("", "automatic")
    assert form.fields["batch_size"].value == "8"


def test_loading_is_no_edit_and_keeps_a_mistake_for_mending():
    form, edits = SettingsForm("cnn"), []
    form.on_edit = lambda: edits.append(form.typed)
    form.load({"recipe": "vit", "name": "first", "lr": "fast"})
    assert not edits and form.fields["lr"].value == "fast" and form.problem.value
    form.fields["model_args"].value = '{"drop_rate": 0.1}'
    assert edits == [{"recipe": "vit", "name": "first", "lr": "fast", "model_args": {"drop_rate": 0.1}}]


def test_a_stored_run_shows_what_it_recorded_until_it_is_edited():
    form = SettingsForm()
    form.show({"recipe": "cnn", "device": "cpu"}, {"batch_size": 26, "min_batches": 0})
    assert form.typed == {"recipe": "cnn"} and form.fields["batch_size"].value == "26"
    form.fields["lr"].value = "1e-"
    form.fields["lr"].value = "1e-3"
    form.show(form.typed)
    assert (form.fields["lr"].value, form.fields["batch_size"].value) == ("1e-3", "500")


def test_typed_text_stays_as_typed_and_an_emptied_field_is_no_choice():
    form = SettingsForm("auto")
    assert form.fields["budget"].value == "5min"
    form.fields["lr"].value, form.fields["limit"].value = "2e-5", "100"
    form.fields["limit"].value = ""
    assert form.fields["lr"].value == "2e-5" and form.typed == {"recipe": "auto", "lr": "2e-5"}
