"""Edit a design layer by layer, see its shapes and code, and train it."""

from typing import Any

import ipywidgets as widgets
from IPython.display import display

from cifarlab import markup
from cifarlab.data.load import load_data
from cifarlab.errors import CifarlabError
from cifarlab.models.design import drawing, source
from cifarlab.models.design.designer import ModelDesigner, checked_layer
from cifarlab.models.design.layers import KINDS, SPATIAL_KINDS, LayerError, check_fit
from cifarlab.models.design.ops import Planned, Shape, describe
from cifarlab.training.setup import output_count
from cifarlab.ui.layer_row import LayerRow
from cifarlab.ui.parts import button, field_grid, labelled, panel_box
from cifarlab.ui.train_panel import TrainPanel

VIEWS = ("table", "pytorch", "lua", "designer calls")


class DesignerPanel:
    """`designer` is edited in place; without one, a small network that suits the data is the start.

    `settings` go to the training, as in `cl.train`.
    """

    def __init__(self, data: Any = None, designer: ModelDesigner | None = None, **settings: Any) -> None:
        if isinstance(data, ModelDesigner):
            data, designer = designer, data
        self.designer: Any = designer or settings.pop("model", None)
        self.settings = settings
        self.data = None if data is None else load_data(data, root=settings.get("root"))
        self.training: Any = None  # the TrainPanel, or for a design with lists the SearchPanel
        self._needs: tuple[Shape, int] | None = None  # The input and the outputs that the data asks for.
        if self.data:
            sized = self.data.at_size(side := settings.get("image_size"))
            self._needs = (sized.shape[0], side, side) if side else sized.shape, output_count(sized)
        self.designer = self.designer or _starter(*self._needs or ((3, 32, 32), 10))
        self.rows = [LayerRow(layer, self._act) for layer in self.designer.layers]

        width, height = self.designer.imsize or ("", "")
        sizes = {"channels": self.designer.input_shape[0], "width": width, "height": height}
        self.sizes = {name: widgets.Text(str(size)) for name, size in sizes.items()}
        self.bn_first = widgets.Checkbox(self.designer.bn_first, indent=False)
        self.kind = widgets.Dropdown(options=list(KINDS), layout={"width": "150px"})
        self.kind.add_class("cifarlab-kind")
        self.view = widgets.ToggleButtons(options=VIEWS, style={"button_width": "auto"})
        self.train_button = button("Train", self.train, button_style="primary")
        self.diagram, self.shown, self.mistake = widgets.HTML(), widgets.HTML(), widgets.HTML()
        self.shown.layout = widgets.Layout(max_height="340px", overflow="auto", margin="0 0 12px")
        self._list, self._below = widgets.VBox(), widgets.VBox()
        inputs = [labelled(name, field) for name, field in (self.sizes | {"bn_first": self.bn_first}).items()]
        add = button("Add layer", lambda: self.add(self.kind.value))
        actions = widgets.HBox([self.kind, add, self.train_button], layout={"margin": "8px 0"})
        parts = [field_grid(inputs, 100), self.diagram, self._list, actions, self.mistake]
        self.widget = panel_box(*parts, self.view, self.shown, self._below)
        for field in (*self.sizes.values(), self.bn_first, self.view):
            field.observe(lambda _: self._refresh(), "value")
        self._refresh()

    def _ipython_display_(self) -> None:
        display(self.widget)

    def add(self, kind: str) -> None:
        """Add a layer where it is likely wanted: before the view if it needs an image, else before the output."""
        kinds = [row.layer["kind"] for row in self.rows]
        place = len(kinds)
        if kind in SPATIAL_KINDS:
            place = next((i for i, other in enumerate(kinds) if other in ("view", "global_pool")), place)
            while 1 < place < len(kinds) and kinds[place - 1] == "block":
                place -= 1
        elif kind not in ("fc", "softmax") and "fc" in kinds:
            place = len(kinds) - 1 - kinds[::-1].index("fc")
        self.rows.insert(place, LayerRow(checked_layer({"kind": kind}, place), self._act))
        self._refresh()

    def train(self) -> None:
        """Start training the design as it stands, or searching it if an argument has several values."""
        from cifarlab.ui.search_panel import SearchPanel  # It brings Optuna with it.

        if self.training and self.training.desk.job.busy:
            self.mistake.value = markup.alarm("The last design is still training. Stop it first.")
            return
        panel = SearchPanel if self.designer.choices() else TrainPanel
        if isinstance(self.training, TrainPanel):  # what was typed there holds for the next design too
            typed = self.training.form.settings.items()
            self.settings |= {key: value for key, value in typed if key not in ("model", "model_args")}
        try:
            self.training = panel(self.data, model=self.designer.pick({}), **self.settings)
            self._below.children = [self.training.widget]
            self.training.start()
        except CifarlabError as error:
            self.mistake.value = markup.alarm(error)

    def _act(self, row: LayerRow, action: str) -> None:
        place = self.rows.index(row)
        if action != "edit":
            self.rows.remove(row)
        if action in ("up", "down"):
            self.rows.insert(max(0, place + (1 if action == "down" else -1)), row)
        self._refresh()

    def _refresh(self) -> None:
        self._list.children = [row.widget for row in self.rows]
        planned: list[Planned] = []
        mistakes: dict[int | None, str] = {}  # By the layer's place; None stands for the whole design.
        try:
            self._read_fields()
            planned = self.designer.plan()
            if self._needs:
                check_fit(self.designer.input_shape, self.designer.output_shape, *self._needs)
        except LayerError as error:
            mistakes[error.index], design = error.reason, self.designer.to_dict()
            planned = ModelDesigner.from_dict(design | {"layers": design["layers"][: error.index]}).plan()
        except CifarlabError as error:
            mistakes[None] = str(error)
        for index, row in enumerate(self.rows):
            shape = describe(planned[index].after) if index < len(planned) else "?"
            row.show(index, shape, mistakes.get(index, ""))
        self.mistake.value = markup.alarm(mistakes.get(None))
        self.diagram.value = markup.page(drawing.diagram(planned)) if planned else ""
        self.shown.value = markup.page(self._shown(planned)) if 0 < len(planned) == len(self.rows) else ""
        self.train_button.disabled = bool(mistakes) or not self.data
        self.train_button.description = "Search" if self.designer.choices() else "Train"
        self.train_button.tooltip = "" if self.data else "To train, pass data: cl.ui.DesignerPanel(data)"

    def _read_fields(self) -> None:
        channels, *imsize = (field.value.strip() for field in self.sizes.values())
        start = ModelDesigner(channels, imsize if any(imsize) else None, self.bn_first.value)
        vars(self.designer).update(vars(start), layers=[dict(row.layer) for row in self.rows])
        for index, row in enumerate(self.rows):
            try:
                self.designer.layers[index] = checked_layer(row.layer, index)
            except CifarlabError as error:
                # A layer above that does not fit is the first mistake, and raises here.
                ModelDesigner.from_dict(start.to_dict() | {"layers": self.designer.layers[:index]})
                raise LayerError(str(error), index) from None

    def _shown(self, planned: list[Planned]) -> markup.Html:
        view, designer = self.view.value, self.designer
        if view == "table":
            return drawing.table(planned)
        try:
            code = source.calls(designer.to_dict()) if "calls" in view else designer.render(True, view)
        except CifarlabError as error:
            return markup.alarm(error)
        return markup.tag("pre", code, style="line-height:1.35;font-size:12px;margin:6px 0")


def _starter(shape: Shape, outputs: int) -> ModelDesigner:
    channels, height, width = shape
    if height == 1:
        return ModelDesigner(channels * width).add_fc_block(64).add_fc(outputs)
    designer = ModelDesigner(channels, (width, height)).add_conv_block(32)
    designer.add_pool(floor=bool(height % 2 or width % 2))
    return designer.add_conv_block(32).add_view().add_fc(outputs)
