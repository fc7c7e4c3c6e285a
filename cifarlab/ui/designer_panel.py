"""Edit a design layer by layer, see its shapes and code, and train it."""

from collections.abc import Callable
from difflib import SequenceMatcher
from typing import Any

import ipywidgets as widgets
from IPython import get_ipython

from cifarlab import markup
from cifarlab.data.load import load_data
from cifarlab.errors import CifarlabError
from cifarlab.models.design import drawing, source
from cifarlab.models.design.designer import ModelDesigner
from cifarlab.models.design.editing import Design, Review, with_layer
from cifarlab.models.design.ops import describe
from cifarlab.ui.design_desk import DesignDesk
from cifarlab.ui.layer_row import LayerRow, in_plain_words
from cifarlab.ui.parts import YES_NO, button, field_grid, labelled, panel_box, row, show_if
from cifarlab.ui.saved_output import SavedOutput
from cifarlab.ui.train_panel import TrainPanel
from cifarlab.ui.worker import TURN

VIEWS = {"Table": "table", "PyTorch": "pytorch", "Lua": "lua", "Designer calls": "designer calls"}
SIZES = {"channels": "Input channels", "height": "Input height", "width": "Input width"}
NO_DESIGN = "What is open here was not made with the designer."


class DesignerPanel:
    """`designer` is edited in place; without one, a small network that suits the data is the start.

    `settings` go to the training, as in `cl.train`.
    """

    def __init__(self, data: Any = None, designer: ModelDesigner | None = None, **settings: Any) -> None:
        if isinstance(data, ModelDesigner):
            data, designer = designer, data
        if not isinstance(designer := designer or settings.pop("model", None), ModelDesigner | None):
            raise CifarlabError(
                f"DesignerPanel edits a cl.ModelDesigner, not {designer!r}. Use TrainPanel for that."
            )
        data = None if data is None else load_data(data, root=settings.get("root"))
        self._draw_desk(DesignDesk(data, designer, settings, panel="designer"))

    @classmethod
    def of(cls, desk: DesignDesk) -> "DesignerPanel":
        panel = cls.__new__(cls)
        panel._draw_desk(desk)
        return panel

    def _draw_desk(self, desk: DesignDesk) -> None:
        self.desk, self.designer, self._filling = desk, desk.designer, False
        self.rows: list[LayerRow] = []
        self._panels: dict[str, Any] = {}
        self._output: SavedOutput | None = None
        self.sizes = {key: labelled(label, widgets.Text(), key=key) for key, label in SIZES.items()}
        self.bn_first = labelled("Norm before convolution", widgets.Dropdown(options=YES_NO), "bn_first")
        kinds = [(name, kind) for kind, name in drawing.KIND_NAMES.items()]
        self.kind = widgets.Dropdown(options=kinds, layout={"width": "150px"}).add_class("cifarlab-kind")
        self.view = widgets.ToggleButtons(options=[*VIEWS.items()], style={"button_width": "auto"})
        self.train_button = button("Train", self.train, icon="play", button_style="primary")
        self.undo_button = button("Undo", desk.undo, icon="undo")
        self.diagram, self.mistake = widgets.HTML(), widgets.HTML()
        self.shown = widgets.HTML(layout={"max_height": "340px", "overflow": "auto"})
        self._above, self._list = widgets.VBox(), widgets.VBox()
        self._below = widgets.VBox().add_class("cifarlab-under-design")
        inputs = field_grid(
            [*(self.sizes[key] for key in ("channels", "width", "height")), self.bn_first], 150
        )
        add = button("Add layer", lambda: self.add(self.kind.value), icon="plus")
        actions = row(self.kind, add, self.undo_button, self.train_button)
        self._editor = widgets.VBox(
            [inputs, self.diagram, self._list, actions, self.mistake, self.view, self.shown]
        )
        back = button("Use my design with its settings", desk.redesign)
        self._other = widgets.VBox([widgets.HTML(markup.page(markup.note(NO_DESIGN))), row(back)])
        self.widget = panel_box(self._above, self._editor, self._other, self._below)
        for key, field in self.sizes.items():
            field.observe(lambda change, key=key: self._resize(key, change["new"].strip()), "value")
        self.bn_first.observe(lambda change: self._edit(lambda _: {"bn_first": change["new"]}), "value")
        self.view.observe(lambda _: self._paint(), "value")
        desk.listeners.append(self._paint)
        if shell := get_ipython():
            shell.events.register("post_run_cell", lambda _: desk.follow_if_latest())
        self._paint()

    def _ipython_display_(self) -> None:
        self._output = SavedOutput(self.widget)
        self._paint()

    @property
    def training(self) -> Any:
        """The TrainPanel under the layers or, for a design with lists, the SearchPanel."""
        if (kind := self.desk.kind) not in self._panels:
            if kind == "search":
                from cifarlab.ui.search_panel import SearchPanel  # It brings Optuna with it.
            self._panels[kind] = panel = (SearchPanel if kind == "search" else TrainPanel).of(self.desk)
            # Its list names the design too, so that goes above the layers.
            panel.widget.children = [part for part in panel.widget.children if part is not panel.list.widget]
        return self._panels[kind]

    def add(self, kind: str) -> None:
        self._edit(lambda design: {"layers": with_layer(design["layers"], kind)})

    def train(self) -> None:
        """Start training the design as it stands, or searching it if an argument has several values."""
        self.desk.start()

    def _edit(self, change: Callable[[Design], Design]) -> None:
        with TURN:  # A worker's thread may be drawing.
            if not self._filling:
                self.desk.follow()
                if design := self.desk.design:
                    self.desk.redesign(**change(design))

    def _resize(self, key: str, text: str) -> None:
        def change(design: Design) -> Design:
            channels, *size = (_sizes(design) | {key: text}).values()
            return {"shape": [channels, *(size if any(size) else ())]}

        self._edit(change)

    def _act(self, acted: LayerRow, action: str, arguments: dict[str, Any]) -> None:
        def change(design: Design) -> Design:
            layers = design["layers"]
            if acted in self.rows:  # A cell may have removed it.
                layer = layers.pop(place := self.rows.index(acted))
                if action != "remove":
                    layers.insert(max(0, place + {"up": -1, "down": 1}.get(action, 0)), layer | arguments)
            return {"layers": layers}

        self._edit(change)

    def _paint(self) -> None:
        desk, design, found = self.desk, self.desk.design, self.desk.review()
        show_if(self._editor, bool(design))
        show_if(self._other, not design)
        self._above.children = [self.training.list.widget]
        self._below.children = [self.training.widget] if desk.data else []
        if not design:
            return
        self._fill(design)
        for index, each in enumerate(self.rows):
            shape = describe(found.planned[index].after) if index < len(found.planned) else "?"
            each.show(index, shape, found.mistake if index == found.place else "")
        self.mistake.value = markup.alarm(in_plain_words(found.mistake) if found.place is None else "")
        self.diagram.value = markup.page(drawing.diagram(found.planned)) if found.planned else ""
        self.shown.value = (
            markup.page(self._shown(design, found)) if found.place is None and found.planned else ""
        )
        self.undo_button.disabled = not desk.can_undo
        self.train_button.disabled = bool(found.mistake) or not desk.data or "start" not in desk.allowed
        self.train_button.description = "Search" if desk.kind == "search" else "Train"
        self.train_button.tooltip = "" if desk.data else "To train, pass data: cl.ui.DesignerPanel(data)"
        if self._output:
            result = self.training.result if desk.data else ""
            self._output.update(
                markup.page(*map(markup.Html, (self.diagram.value, self.shown.value, result)))
            )

    def _fill(self, design: Design) -> None:
        """Rows are kept where they can be, so that the cursor stays in its field."""
        self._filling, layers = True, design["layers"]
        for key, text in _sizes(design).items():
            if self.sizes[key].value.strip() != text:
                self.sizes[key].value = text
        self.bn_first.value = design["bn_first"]
        kept: dict[int, LayerRow] = {}
        texts = [repr(each.layer) for each in self.rows], list(map(repr, layers))
        for _, old, old_end, new, new_end in SequenceMatcher(None, *texts).get_opcodes():
            pairs = zip(range(new, new_end), self.rows[old:old_end], strict=False)
            kept |= {place: each for place, each in pairs if each.take(layers[place])}
        self.rows = [kept.get(place) or LayerRow(layer, self._act) for place, layer in enumerate(layers)]
        self._list.children, self._filling = [each.widget for each in self.rows], False

    def _shown(self, design: Design, found: Review) -> markup.Html:
        if (view := self.view.value) == "table":
            return drawing.table(found.planned)
        try:
            designer = ModelDesigner.from_dict(design)
            code = source.calls(designer.to_dict()) if "calls" in view else designer.render(True, view)
        except CifarlabError as error:
            return markup.alarm(error)
        return markup.tag("pre", code)


def _sizes(design: Design) -> dict[str, str]:
    """In the order of the shape. Flat values have no height or width."""
    return dict(zip(SIZES, [*map(str, design["shape"]), "", ""], strict=False))
