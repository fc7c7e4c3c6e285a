import re

from playwright.sync_api import expect

SETUP = """
import cifarlab as cl
data = cl.load_data("digits")
first = cl.train(data, recipe="simple-cnn", epochs=8, lr=0.001, name="first")
"""
PANEL = 'panel = cl.ui.TrainPanel(data, recipe="simple-cnn")\npanel'
AWKWARD = ["$x^2$", "<b>bold</b>", r"\(y\)", "a&amp;b"]
REPORT = f"""
import cifarlab as cl
digits = cl.load_data("digits").train
chosen = digits.labels < 4
data = cl.load_data(digits.images[chosen], digits.labels[chosen], classes={AWKWARD})
run = cl.train(data, recipe="simple-cnn", steps=6, name="$a_b$ <i>")
display(data, run, run.validate())
"""


def click(panel, label):
    panel.get_by_role("button", name=label).click()


def step_shown(panel):
    return int(re.search(r"step ([\d,]+) of", panel.inner_text())[1].replace(",", ""))


def wait_for_longer_curve(panel):
    """The validation loss is the last line of the first chart."""
    count = """root => root.querySelector('svg[role=img] polyline[stroke="#e8710a"]')?.points.length ?? 0"""
    before = panel.evaluate(count)
    panel.page.wait_for_function(f"root => ({count})(root) > {before}", arg=panel.element_handle())


def test_a_run_from_start_to_stop(lab):
    probe = "print(panel.state, panel.run.loop.progress.step, panel.run.settings['lr'], panel.run.name)"
    changes = "print(panel.run.settings['changes'])"
    lab.open(SETUP, PANEL, probe, changes)
    expect(lab.run(0)).to_contain_text("finished · epoch 8 of 8")
    panel = lab.run(1)
    panel.locator(".cifarlab-lr input").fill("2e-5")
    panel.locator(".cifarlab-epochs input").fill("5000")
    click(panel, "Start")
    wait_for_longer_curve(panel)
    wait_for_longer_curve(panel)
    expect(panel).to_contain_text(re.compile(r"images/s · .* left"))

    state, _, lr, name = lab.run(2).inner_text().split()
    assert (state, float(lr)) == ("running", 2e-5)

    click(panel, "Pause")
    expect(panel).to_contain_text("paused ·")
    paused_at = step_shown(panel)
    panel.locator(".cifarlab-new-lr input").fill("0.003")
    panel.locator(".cifarlab-add-epochs input").fill("2")
    click(panel, "Show as code")
    expect(panel).to_contain_text("--lr 2e-05 --epochs 5000")
    lab.screenshot("paused", panel)
    assert lab.run(2).inner_text().split()[:2] == ["paused", str(paused_at)]
    click(panel, "Resume")
    wait_for_longer_curve(panel)
    expect(lab.run(3)).to_contain_text(
        f"[{{'step': {paused_at}, 'lr': 0.003, 'epochs': 2, 'from_here': False}}]"
    )

    lab.reload()
    wait_for_longer_curve(lab.output(1))
    panel = lab.run(1)
    expect(panel).to_contain_text(re.compile(rf"{name}\s*running"))
    expect(panel.locator(".cifarlab-lr input")).to_have_value("2e-05")
    wait_for_longer_curve(panel)
    click(panel, "Stop")
    expect(panel.locator("summary")).to_contain_text(f"{name}: stopped")
    expect(panel.get_by_role("button", name="Start")).to_be_enabled()

    cells = lab.save().cells
    for cell in cells[:2]:
        assert '<img alt="chart"' in cell.outputs[-1].data["text/html"]
    assert [len(cell.outputs) for cell in cells[1:]] == [2, 1, 1], "nothing strays into another cell"


def test_names_stay_text_and_a_click_shows_a_pair_of_classes(lab):
    lab.open(REPORT, "cl.ui.ReportPanel(run)", "from IPython.display import HTML\nHTML('$z^2$')")
    shown, panel = lab.run(0), lab.run(1)
    expect(lab.run(2).locator("mjx-container")).to_have_count(1)  # MathJax is at work on this page.
    for name in [*AWKWARD, "$a_b$ <i>"]:
        expect(shown).to_contain_text(name)
    panel.get_by_title("true <b>bold</b>, predicted $x^2$").click()
    expect(panel).to_contain_text("True <b>bold</b>, predicted $x^2$")
    lab.screenshot("report", panel)
    for output in (shown, panel):
        expect(output.locator("mjx-container, b:text-is('bold')")).to_have_count(0)
