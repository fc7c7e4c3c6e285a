import re

from playwright.sync_api import expect

SETUP = """
import cifarlab as cl
data = cl.load_data("digits")
first = cl.train(data, recipe="simple-cnn", epochs=8, lr=0.001, name="first")
"""
PANEL = 'panel = cl.ui.TrainPanel(data, recipe="simple-cnn")\npanel'
HELD = """
import time, pathlib, cifarlab as cl

class Hold(cl.Observer):
    def after_step(self, run, step):
        while step.epoch == 2 and not pathlib.Path("go").exists():
            time.sleep(0.05)

cl.ui.TrainPanel("digits", recipe="simple-cnn", epochs=3, name="held", log_to=Hold)
"""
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


def warns_of_a_reload(panel):
    note = panel.locator("div[class^=cifarlab-][class$=-note]:empty").last
    return "reloaded" in note.evaluate("note => getComputedStyle(note, '::before').content")


def test_a_run_is_changed_and_goes_on_after_a_restart(lab):
    probe = "print(panel.state, panel.run.loop.progress.step, panel.run.settings['lr'], panel.run.name)"
    changes = "print(panel.run.settings['changes'], len(cl.runs()))"
    lab.open(SETUP, PANEL, probe, changes)
    expect(lab.run(0)).to_contain_text("finished · epoch 8 of 8")
    panel = lab.run(1)
    panel.locator(".cifarlab-lr input").fill("2e-5")
    panel.locator(".cifarlab-epochs input").fill("5000")
    click(panel, "Start")
    wait_for_longer_curve(panel)
    expect(panel).to_contain_text(re.compile(r"images/s · .* left"))
    state, _, lr, name = lab.run(2).inner_text().split()
    assert (state, float(lr)) == ("running", 2e-5)

    click(panel, "Pause")
    expect(panel).to_contain_text("paused ·")
    paused_at = step_shown(panel)
    panel.locator(".cifarlab-new-lr input").fill("0.003")
    click(panel, "Show as code")
    expect(panel).to_contain_text("--lr 2e-05")
    assert lab.run(2).inner_text().split()[:2] == ["paused", str(paused_at)]
    click(panel, "Resume")
    expect(panel.locator("svg").first).to_contain_text("lr 0.003")
    wait_for_longer_curve(panel)
    click(panel, "Pause")
    expect(panel).to_contain_text("paused ·")
    lab.screenshot("train-panel", panel)
    reached = step_shown(panel)

    lab.restart()
    lab.run(0)
    panel = lab.run(1)
    expect(panel).to_contain_text(f"{name} · unfinished")
    expect(panel.locator(".cifarlab-lr input")).to_have_value("2e-05")
    assert step_shown(panel) == reached
    click(panel, "Start")
    wait_for_longer_curve(panel)
    click(panel, "Stop")
    expect(panel).to_contain_text(f"{name} · stopped")
    change = {"step": paused_at, "lr": 0.003, "epochs": 0, "from_here": False}
    expect(lab.run(3)).to_contain_text(f"{[change]} 2")

    click(panel, "Show as code")
    rate = panel.locator(".cifarlab-lr input")
    rate.select_text()
    rate.press_sequentially("1e-3", delay=150)
    expect(panel).to_contain_text(f"from {name}")
    expect(panel).to_contain_text("lr=0.001")
    expect(rate).to_have_value("1e-3")
    panel.locator(".cifarlab-name input").fill("first")
    click(panel, "Start")
    expect(panel).to_contain_text("Replace it?")
    lab.screenshot("train-draft", panel)
    click(panel, "Keep it")
    panel.locator(".cifarlab-list select").select_option(label="first")
    expect(panel).to_contain_text("first · finished")
    cells = lab.save().cells
    for cell in cells[:2]:
        assert '<img alt="chart"' in cell.outputs[-1].data["text/html"]
    assert [len(cell.outputs) for cell in cells[1:]] == [2, 1, 1], "nothing strays into another cell"


def test_a_notebook_that_was_reloaded_in_mid_run_reopens_on_the_final_result(lab):
    lab.open(HELD)
    panel = lab.run(0)
    click(panel, "Start")
    expect(panel).to_contain_text("held · running")
    lab.reload()
    (lab.folder / "go").touch()
    expect(panel).to_contain_text("held · finished")
    expect(panel.get_by_alt_text("The latest curves")).to_be_hidden()
    assert warns_of_a_reload(panel)
    lab.screenshot("train-reloaded", panel)

    lab.restart()
    lab.reload()
    expect(panel).to_contain_text("model not found")
    expect(panel.get_by_text("model not found")).to_be_hidden()
    expect(picture := panel.get_by_alt_text("The latest curves")).to_be_visible()
    drawn = picture.evaluate("async image => (await image.decode(), (await fetch(image.src)).text())")
    assert "held: finished · epoch 3 of 3" in drawn
    lab.screenshot("train-reopened", panel)
    expect(lab.run(0)).to_contain_text("held · finished")
    assert not warns_of_a_reload(panel) and "finished · epoch 3 of 3" in str(lab.save().cells[0].outputs)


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
