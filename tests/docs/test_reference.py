"""docs/reference.md has every public name, and no other."""

import ast
import inspect
import re

import pytest
from manual import PAGES, REPOSITORY, inline, read, tokens

import cifarlab as cl
from cifarlab import flags, tuning
from cifarlab.analysis.comparison import Comparison
from cifarlab.analysis.explanation import Explanation
from cifarlab.analysis.feature_map import FeatureMap
from cifarlab.analysis.lr_curve import LrCurve
from cifarlab.analysis.report import Report
from cifarlab.api.grid import GridOptions
from cifarlab.api.grids import Grid
from cifarlab.api.preparing import prepare_run
from cifarlab.api.study import Study
from cifarlab.data.check import Findings
from cifarlab.data.ingest.options import DATA_KEYS
from cifarlab.data.split import Split
from cifarlab.experiment import recipe_names
from cifarlab.stored.loop import Step
from cifarlab.training.batch import Batch
from cifarlab.training.state import TrainingState
from cifarlab.tuning.request import Options as SearchOptions

# Each has a heading of its name.
CLASSES = [
    *(cl.Data, Split, Findings, cl.Run, cl.RunGroup, cl.FoldGroup, Study, Grid),
    *(Report, Comparison, Explanation, FeatureMap, LrCurve),
    *(cl.ModelDesigner, Step, Batch, cl.Callback, cl.Observer),
]
# Most of their attributes are widgets or the loop's own parts, so only their listed names are public.
MOSTLY_INTERNAL = [TrainingState, cl.ui.Lab, cl.ui.TrainPanel, cl.ui.SearchPanel, cl.ui.DesignerPanel]
# For cifarlab's own modules. A new name goes into the reference, or here.
INTERNAL = {
    "Data": """at_size decode format_1 harder id_columns is_long_tailed made_harder partition read_at
        reading require_groups scores_copies source test_fingerprint val_copies whole
        without_test_images""",
    "Split": """are_features is_signed class_indices corruption described groups has_ties hashes in_groups live marked
        rows_by_class rows_in sample signatures source_rows stated with_images without""",
    "Run": "fingerprint loop observers of store",
    "FoldGroup": "entry export features of result stores",
    "Report": "answers class_counts is_drawn pictures precision rare tally tta worst",
    "Comparison": "charts differing entries",
    "Explanation": "classes examples headline name probabilities targets",
    "FeatureMap": "classes examples headline name outputs",
    "LrCurve": "chart guessing losses rates smoothed",
    "Study": "driver folder full_run results",
    "Grid": "entries finished folder record",
    "ModelDesigner": "as_settings bn_first channels choices imsize layers pick plan",
    "Batch": "blend blended holding own_labels split tensors",
}
MODULES = {"cl": cl, "cl.ui": cl.ui, "cifarlab.tuning": tuning}


def keywords(*functions):
    found = (each for function in functions for each in inspect.signature(function).parameters.values())
    return {each.name for each in found if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}


def first_cells(page):
    """Under each heading, the code in the first column of the tables."""
    parsed, listed = tokens(read(page)), {}
    for row, mark, text in zip(parsed, parsed[1:], parsed[2:], strict=False):
        if row.type == "heading_open":
            entries = listed.setdefault(mark.content, [])
        elif (row.type, mark.type) == ("tr_open", "td_open"):
            entries += [child.content for child in text.children if child.type == "code_inline"]
    return listed


REFERENCE = REPOSITORY / "docs/reference.md"
LISTED = first_cells(REFERENCE)


def names(heading):
    return sorted(entry.partition("(")[0] for entry in LISTED[heading])


def members(kind):
    found = set()
    for own in (base for base in kind.__mro__ if base.__module__.startswith("cifarlab")):
        found |= {*vars(own), *inspect.get_annotations(own)}
        for node in ast.walk(ast.parse(inspect.getsource(own))):
            is_set = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if is_set and ast.unparse(node.value) == "self":
                found.add(node.attr)
    return {name for name in found if not name.startswith("_")}


def check_arguments(heading, owner):
    for name, arguments in re.findall(r"(\w+)\((.*)\)", "\n".join(LISTED[heading])):
        signature = inspect.signature(getattr(owner, name))
        if not any(each.kind == each.VAR_KEYWORD for each in signature.parameters.values()):
            assert set(re.findall(r"(?:^|, )(\w+)", arguments)) <= signature.parameters.keys(), name


@pytest.mark.parametrize("heading", MODULES)
def test_modules(heading):
    assert names(heading) == sorted(MODULES[heading].__all__)
    check_arguments(heading, MODULES[heading])


@pytest.mark.parametrize("kind", CLASSES + MOSTLY_INTERNAL)
def test_classes(kind):
    heading = kind.__name__
    internal = INTERNAL.get(heading, "").split()
    if kind in MOSTLY_INTERNAL:
        internal = members(kind) - set(names(heading))
    assert sorted([*names(heading), *internal]) == sorted(members(kind))
    check_arguments(heading, kind)


def test_the_prose_uses_only_listed_names():
    owners = {"cl": "cl", "cl.ui": "cl.ui", "run": "Run", "data": "Data", "report": "Report"}
    owners |= {"study": "Study", "grid": "Grid", "cv": "FoldGroup", "batch": "Batch", "lab": "Lab"}
    spans = [child.content for page in PAGES for child in inline(read(page)) if child.type == "code_inline"]
    used = set(re.findall(r"(?<![\w/.-])(cl\.ui|\w+)\.(?!json|yaml|html)(\w+)", "\n".join(spans)))
    unlisted = {(owner, name) for owner, name in used if owner in owners and name not in names(owners[owner])}
    assert unlisted == {("run", "training")}  # The run that an observer gets.


def test_options():
    assert names("Settings") == sorted(cl.Experiment.model_fields)
    assert sorted(first_cells(REFERENCE.with_name("training.md"))["Recipes"]) == recipe_names()
    assert names("Training options") == sorted(keywords(cl.train, prepare_run) | {"log_to"})
    assert names("Load options") == sorted({*DATA_KEYS.values(), "format_1"})
    assert names("Search options") == sorted({*SearchOptions.model_fields, "trial_budget", "cluster"})
    assert names("Grid options") == sorted(
        {*GridOptions.model_fields, "variants", "cluster"} - {"seed", "log_to"}
    )


def test_the_stated_defaults_are_the_schemas():
    section = read(REFERENCE).partition("\n## Settings\n")[2].partition("\n## ")[0]
    stated = dict(re.findall(r"^\| `(\w+)` \| ([^|]*?) ?\|", section, re.MULTILINE))
    for name, field in cl.Experiment.model_fields.items():
        text, default = stated[name].strip("`"), field.default
        if default in (None, {}, ()):
            assert text == "", name
        elif isinstance(default, str | bool):
            assert text == str(default), name
        else:
            assert float(text) == default, name


def test_the_command_line():
    assert names("Modes") == sorted(flags.ALLOWED)
    keys = (name for heading in LISTED if re.search("options|Settings", heading) for name in names(heading))
    explained = {*map(flags.flag, [*keys, *DATA_KEYS])}
    actions = [action.option_strings for action in flags.make_parser()._actions if action.option_strings]
    others = [spellings for spellings in actions if explained.isdisjoint(spellings)]
    listed = {entry.split()[0] for entry in LISTED["Other flags"]}
    assert [spellings for spellings in others if listed.isdisjoint(spellings)] == []
    spelt = {spelling for spellings in actions for spelling in spellings}
    assert explained - spelt == {"--changes", "--progress", "--format-1"}
    assert listed <= {spelling for spellings in others for spelling in spellings}
