"""A look at a model before it is trained."""

from typing import Any

from cifarlab.analysis.model_view import model_html
from cifarlab.data.load import load_data
from cifarlab.experiment import resolve
from cifarlab.files import Root
from cifarlab.markup import Html
from cifarlab.training.learner import Learner


def show_model(data: Any, recipe: str | None = None, *, root: Root = None, **settings: Any) -> Html:
    """The layers, shapes and parameters of the model that `cl.train` would build. It needs no weights."""
    settings |= {"pretrained": False, "val_fraction": 0, "patience": None}
    experiment, code = resolve(recipe, **settings)
    learner = Learner(load_data(data, root=root), experiment, code, "cpu", root)
    return model_html(learner.model, learner.preprocessing["shape"])
