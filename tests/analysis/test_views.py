import base64
import io
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from IPython.display import DisplayHandle
from PIL import Image
from torch import nn

import cifarlab as cl
from cifarlab import progress_bar
from cifarlab.analysis import chart, views
from cifarlab.analysis.chart import Chart, Line
from cifarlab.analysis.lr_curve import LrCurve
from cifarlab.data.dataset import Split

CLASSES = ["<script>x</script>", r"$\bad{$", 'a"&amp;']
NAME = "_$x^$ & co"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.tags, self.pictures = "", set(), []
        self.feed(html)

    def handle_data(self, data):
        assert data in ("$", "\\") or not {"$", "\\"} & set(data), "MathJax could read this as TeX"
        self.text += data

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        kind, _, encoded = dict(attributes).get("src", "").partition(",")
        if "png" in kind:
            self.pictures.append(np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded)))))


@pytest.fixture(scope="module")
def run(digits, tmp_path_factory):
    few = digits.train.subset(digits.train.labels < 3)
    data = cl.load_data(few.images, few.labels, classes=CLASSES, name="<script>data")
    ids = np.array([f"<script>{i}$.png" for i in range(len(data.test))])
    data = data._with(test=data.test._with(ids=ids))
    root = tmp_path_factory.mktemp("views")
    return cl.train(data, recipe="simple-cnn", steps=3, lr=1e-6, name=NAME, root=root, progress=False)


def test_names_stay_text_in_html(run):
    for shown, names in (
        (run.data, [*CLASSES, "<script>data"]),
        (run, [NAME, "<script>data"]),
        (run.test(), [NAME, *CLASSES, "$.png"]),
        (cl.compare(run), [NAME]),
    ):
        page = Page(shown._repr_html_())
        assert "script" not in page.tags
        assert all(name in page.text for name in names)


def test_names_stay_text_in_pictures(run):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        drawn = [run.test().save_confusion("a.svg"), run.save_curves("b.svg"), cl.compare(run).save("c.svg")]
    for path, names in zip(drawn, (CLASSES, [NAME], [NAME]), strict=True):
        assert set(names) <= set(ElementTree.parse(path).getroot().itertext())


def test_the_report_panel_shows_the_images_of_the_chosen_pair(run):
    report = run.test()
    panel = cl.ui.ReportPanel(report)
    for (true, predicted), cell in panel.cells.items():
        cell.click()
        wanted = report.examples.images[(report.labels == true) & (report.predicted == predicted)]
        shown = Page(panel.pictures.value).pictures
        assert len(shown) == min(len(wanted), 27)
        assert {image.tobytes() for image in shown} <= {image.tobytes() for image in wanted}


def test_the_augmentation_preview_shows_the_real_thing():
    images = np.random.default_rng(0).integers(256, size=(1, 8, 8, 3), dtype=np.uint8)
    split = Split(images, np.zeros(1, int))
    data = cl.Data(name="one", train=split, test=split, classes=["a"], flip=True)
    original, *mirrored = Page(data.show_augmentation(crop=0)).pictures
    assert {image.tobytes() for image in mirrored} == {original.tobytes(), original[:, ::-1].tobytes()}
    inverted = Page(data.show_augmentation(crop=0, flip=False, augment=lambda batch: 1 - batch)).pictures
    assert (inverted[1] == 255 - images[0]).all()


def test_the_augmentation_preview_has_the_size_that_the_network_sees():
    images = np.random.default_rng(0).integers(256, size=(1, 16, 16, 3), dtype=np.uint8)
    data = cl.Data(name="one", train=Split(images, np.zeros(1, int)), test=Split(images), classes=["a"])
    _, seen, *_ = Page(data.show_augmentation(crop=0, image_size=8)).pictures
    np.testing.assert_allclose(seen, images[0].reshape(8, 2, 8, 2, 3).mean((1, 3)), atol=1)
    assert "at 224 x 224 pixels" in data.show_augmentation("vit")


def test_a_model_shows_its_layers_shapes_and_parameters(digits, run):
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Flatten(), nn.Linear(144, 10))
    text = Page((shown := cl.show_model(digits, model=model))._repr_html_()).text
    assert "1,490 parameters" in text and "Conv2d4 × 6 × 640" in text and "Linear101,450" in text
    assert f"{run.loop.record.parameters:,} parameters" in Page(run.show_model()._repr_html_()).text
    lines = str(shown).splitlines()
    assert repr(shown) == str(shown) and "<" not in shown and "1,490 parameters" in lines[0]
    assert lines[2].split() == ["0", "Conv2d", "4", "×", "6", "×", "6", "40"]


def test_live_curves_update_one_output_a_few_times_a_second_and_leave_a_picture(digits, monkeypatch):
    sent, clock = [], iter(np.arange(0, 1000, 0.01))
    for method in ("display", "update"):
        monkeypatch.setattr(
            DisplayHandle, method, lambda handle, html: sent.append((handle.display_id, html))
        )
    monkeypatch.setattr(
        progress_bar, "time", type("Clock", (), {"monotonic": clock.__next__, "thread_time": float})
    )
    cl.train(digits, "simple-cnn", limit=100, batch_size=8, epochs=8, log_to=views.LiveCurves, progress=False)
    assert len({output for output, _ in sent}) == 1
    assert 4 <= len(sent) <= 3 + 3 * next(clock)
    assert "images/s" in sent[-2][1] and "finished" in sent[-1][1] and "<img" in sent[-1][1]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), max_size=30))
def test_every_point_lands_inside_the_chart_and_in_order(values):
    html = chart.charts_html([Chart("", "", [Line("", range(len(values)), values)])], live=True)
    heights = [float(spot.split(",")[1]) for spot in re.search(r'points="(.*?)"', html)[1].split()]
    assert all(chart.TOP <= height <= chart.BOTTOM for height in heights)
    assert [height for _, height in sorted(zip(values, heights, strict=True))] == sorted(heights)[::-1]


def test_the_rate_finder_suggests_a_rate_that_trains_and_touches_nothing(digits, project):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 10))
    before, generator = {k: v.clone() for k, v in model.state_dict().items()}, torch.get_rng_state()
    sweep = cl.find_lr(digits, model=model)
    assert all(torch.equal(before[key], value) for key, value in model.state_dict().items())
    assert torch.equal(generator, torch.get_rng_state()) and not list(project.iterdir())
    assert f"suggested {sweep.suggestion:g}" in sweep._repr_html_() and sweep.save("lr.png").exists()
    assert cl.train(digits, model=model, lr=sweep.suggestion, epochs=4, progress=False).val_accuracy > 0.9


def test_a_loss_that_only_rises_gets_a_rate_from_before_the_rise():
    rates = np.geomspace(1e-6, 1e-2, 60)
    losses = 0.9 + np.random.default_rng(0).normal(0, 0.05, 60) + np.log10(rates / 1e-4).clip(0)
    assert 2e-5 < LrCurve(rates.tolist(), losses.tolist()).suggestion < 1e-4


def test_a_flat_loss_gets_no_suggestion(digits):
    assert LrCurve(np.geomspace(1e-6, 1, 30).tolist(), [2.3] * 30).suggestion is None
    with pytest.raises(cl.CifarlabError, match="low < high"):
        cl.find_lr(digits, low=1, high=0.1)
