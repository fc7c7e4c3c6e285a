"""A look at a model before it is trained."""

from typing import Any

from cifarlab.analysis.views import model_html
from cifarlab.api.preparing import unstored
from cifarlab.files import Root
from cifarlab.markup import Html


def show_model(data: Any, recipe: str | None = None, *, root: Root = None, **settings: Any) -> Html:
    """The layers, shapes and parameters of the model that `cl.train` would build. It needs no weights."""
    settings |= {"pretrained": False, "val_fraction": 0, "patience": None, "metric": None}
    training = unstored(root, "cpu", settings | {"data": data, "recipe": recipe})
    return model_html(training.model, training.scorer.preprocess.shape)
