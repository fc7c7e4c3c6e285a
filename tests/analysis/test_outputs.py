"""Predictions, exports and pictures: what they may replace, and what a failed write leaves."""

import os
import signal
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from matplotlib import pyplot
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from PIL import Image
from torch import nn

import cifarlab as cl
from cifarlab.analysis import curves, predictions, window
from cifarlab.analysis.export import export
from cifarlab.analysis.layer_table import layer_table
from cifarlab.errors import CifarlabError

IMAGES = np.random.default_rng(0).integers(256, size=(60, 8, 8, 3), dtype=np.uint8)
LABELS = "id,label\n0,cat\n1,dog\n"
WRITERS = {
    "out.csv": lambda run, path: run.predict(IMAGES, out=path),
    "out.pt2": lambda run, path: run.export(path, "torch"),
    "out.onnx": lambda run, path: run.export(path, "onnx"),
    "out.png": lambda run, path: run.save_curves(path),
    "out.svg": lambda run, path: run.validate().save_confusion(path),
}
every_writer = pytest.mark.parametrize(("name", "write"), WRITERS.items(), ids=WRITERS)
posix = pytest.mark.skipif(os.name == "nt", reason="uses POSIX limits and permissions")


def linear(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(192, num_classes))


def trained(labels, root, **reading):
    return cl.train(
        cl.load_data(IMAGES, labels, **reading), model=linear, epochs=1, root=root, progress=False
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(np.arange(60) % 3, tmp_path_factory.mktemp("outputs"))


@contextmanager
def room_for(size):
    import resource

    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@posix
@every_writer
def test_a_full_disk_is_explained_and_spares_the_earlier_file(run, name, write, project):
    write(run, name)
    earlier = Path(name).read_bytes()
    with pytest.raises(CifarlabError, match="Cannot write"), room_for(len(earlier) // 2):
        write(run, name)
    assert Path(name).read_bytes() == earlier and [path.name for path in project.iterdir()] == [name]
    write(run, name)


@posix
@every_writer
def test_a_read_only_place_is_explained(run, name, write, project, monkeypatch):
    (project / "locked").mkdir(0o555)
    predictor, report = run.predictor, run.validate()
    monkeypatch.setattr(type(run), "predictor", predictor)  # The run's own folder is not what is tested.
    monkeypatch.setattr(run, "validate", lambda: report)
    write(run, name)  # Whatever it imports is imported while that is allowed.
    user = os.geteuid()
    os.seteuid(user or 65534)  # Permissions do not bind root.
    try:
        for path in (f"locked/{name}", f"locked/below/{name}"):
            with pytest.raises(CifarlabError, match=f"Cannot write {path}: Permission denied"):
                write(run, path)
    finally:
        os.seteuid(user)


@every_writer
@pytest.mark.parametrize("path", ["labels.csv", "labels"])
def test_a_labels_table_is_never_replaced(run, name, write, path):
    Path(path).write_text(LABELS)
    with pytest.raises(CifarlabError, match=path):
        write(run, path)
    assert Path(path).read_text() == LABELS


@pytest.mark.parametrize("format", ["torch", "onnx"])
def test_an_export_under_any_name_is_replaced_by_its_like(run, format):
    assert run.export("model.bin", format) == run.export("model.bin", format)
    torch.save({"weight": torch.ones(3)}, "weights.bin")
    with pytest.raises(CifarlabError, match="left as it is"):
        run.export("weights.bin", format)


@pytest.mark.parametrize("ending", ["png", "jpg", "tiff", "webp", "pdf"])
def test_a_picture_replaces_a_plot_but_no_photo(run, ending):
    assert run.save_curves(f"plot.{ending}") == run.validate().save_confusion(f"plot.{ending}")
    Image.fromarray(IMAGES[0]).save(f"photo.{ending}")
    with pytest.raises(CifarlabError, match="left as it is"):
        run.save_curves(f"photo.{ending}")


@pytest.mark.parametrize(
    "content",
    [
        LABELS.encode(),
        b"id,value\n0,0.8414709\n",
        b"id,label,confidence\n0,cat,0.9\n1,dog,1.0\n",
        b"id,label,confidence\n0,cat,0.6666666666666666\n",
        b"id,label,confidence\n0,cat,high\n",
        b"id,label,confidence,checked\n0,cat,0.8414709,yes\n",
        b"\x89PNG\xff\x00",
    ],
)
def test_a_users_table_is_refused_before_any_image_is_read(run, content, monkeypatch):
    monkeypatch.delattr(predictions, "load_like")
    Path("mine.csv").write_bytes(content)
    with pytest.raises(CifarlabError, match="mine.csv exists"):
        run.predict(IMAGES, out="mine.csv")
    assert Path("mine.csv").read_bytes() == content


def test_predictions_are_replaced_until_someone_edits_them(run):
    Path("old.csv").write_text("id,label,confidence,p_é\n0,é,0.8414709,0.8414709\n", encoding="utf-8-sig")
    run.predict(IMAGES, out="old.csv", probabilities=True)
    table = run.predict(IMAGES[:5], out="old.csv")
    assert len(Path("old.csv").read_text().splitlines()) == 6
    table.assign(label=7).to_csv("old.csv", index=False)
    with pytest.raises(CifarlabError, match="edited"):
        run.predict(IMAGES, out="old.csv")


def test_regression_predictions_replace_themselves(project):
    run = trained(np.linspace(0, 1, 60, dtype=np.float32), project, regression=True)
    for count in (5, 3):
        run.predict(IMAGES[:count], out="values.csv")
        assert len(Path("values.csv").read_text().splitlines()) == count + 1


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.head = nn.BatchNorm2d(3), nn.Linear(192, 3)

    def forward(self, images):
        return self.head(self.norm(images).view(images.size(0), -1))


class Unconvertible(Viewing):
    def forward(self, images):
        return self.head(images.flatten(1)) * float(len(str(images.size(1))))


class Branching(Viewing):
    def forward(self, images):
        return super().forward(images if images.sum() > 0 else -images)


class FixedBatch(Viewing):
    def forward(self, images):
        return super().forward(images) * float(len(images))


def predictor_of(run, model):
    predictor = SimpleNamespace(**{key: getattr(run.predictor, key) for key in ("name", "shape", "reading")})
    pipeline = run.predictor.pipeline(tta=True)
    pipeline.model = model.eval()
    predictor.classes, predictor.pipeline = run.predictor.classes, lambda: pipeline
    return predictor


SCRIPTED = {
    "scripted": lambda: torch.jit.script(Viewing()),
    "traced": lambda: torch.jit.trace(Viewing().eval(), torch.rand(2, 3, 8, 8)),
    "in part, twice": lambda: nn.Sequential(*[torch.jit.script(nn.Conv2d(3, 3, 1))] * 2, Viewing()),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("make", SCRIPTED.values(), ids=SCRIPTED)
def test_torchscript_exports_for_any_batch_size(run, make):
    predictor = predictor_of(run, model := make())
    program = torch.export.load(export(predictor, "model.pt2")).module()
    session = onnxruntime.InferenceSession(export(predictor, "model.onnx"))
    for images in (IMAGES[:1], IMAGES[:7]):
        expected = predictor.pipeline()(torch.tensor(images)).detach()
        np.testing.assert_allclose(program(torch.tensor(images)).detach(), expected, atol=1e-5)
        np.testing.assert_allclose(session.run(None, {"images": images})[0], expected, atol=1e-5)
    assert predictor.pipeline().model is model and "parameters" in layer_table(model, (3, 8, 8))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_refused_export_names_its_own_cause(run):
    for model, cause in (
        (torch.jit.script(Unconvertible()), {"TorchScript"}),
        (nn.Sequential(torch.jit.script(nn.ReLU()), Branching()), {"branch"}),
        (FixedBatch(), set()),
    ):
        with pytest.raises(CifarlabError, match="cannot be exported") as caught:
            export(predictor_of(run, model), "model.pt2")
        assert {word for word in ("TorchScript", "branch") if word in str(caught.value)} == cause


ROW = {"epoch": 1, "train_loss": 2.0, "val_loss": 1.0, "val_accuracy": 0.75, "val_kappa": 0.5, "kd": 3.0}


def watched(folder, classes):
    store, record = SimpleNamespace(folder=folder), SimpleNamespace(data={"classes": classes})
    return SimpleNamespace(name="run", store=store, record=record, progress=SimpleNamespace(rows=[]))


def test_a_users_metric_gets_a_chart_of_its_own():
    charts = curves.charts(curves.run_lines([{"epoch": 0.5, "train_loss": 3.0}, ROW]))
    assert [chart.title for chart in charts] == ["Loss", "Accuracy", "Kappa"]
    assert [(line.label, line.y) for line in charts[2].lines] == [("validation", [0.5])]


def test_with_no_display_the_plots_go_to_a_file_now_and_then(project, capsys):
    run, observer, file = watched(project, []), window.CurveWindow(), project / "live.png"
    pyplot.switch_backend("agg")
    observer.start(run)
    run.progress.rows.append(ROW)
    observer.after_step(run, None)
    first = file.read_bytes()
    run.progress.rows.append(ROW | {"epoch": 2})
    observer.after_step(run, None)
    assert file.read_bytes() == first and "live.png" in capsys.readouterr().err
    observer.close(run)
    assert file.read_bytes() != first and not pyplot.get_fignums()


@pytest.mark.parametrize(("classes", "titles"), [("ab", ["Cost", "Error", "Kappa"]), ([], ["Cost", "Kappa"])])
def test_a_window_shows_cost_and_error_and_leaves_a_file(project, monkeypatch, classes, titles):
    pyplot.switch_backend("agg")
    monkeypatch.setattr(FigureCanvasBase, "required_interactive_framework", "headless")
    monkeypatch.setattr(Figure, "show", lambda figure: None)
    run, observer = watched(project, classes), window.CurveWindow()
    observer.start(run)
    run.progress.rows.append(ROW)
    observer.after_step(run, None)
    drawn = {axes.get_title(): axes.lines[-1].get_ydata()[0] for axes in pyplot.gcf().axes}
    assert list(drawn) == titles and drawn.get("Error", 0.25) == 0.25 and not list(project.iterdir())
    observer.close(run)
    assert (project / "live.png").exists() and not pyplot.get_fignums()
