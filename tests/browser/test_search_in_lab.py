import re

from playwright.sync_api import expect

PANEL = """
import cifarlab as cl
panel = cl.ui.SearchPanel("digits", space="simple-cnn", hurdles=True, trials=500, epochs=4, limit=300)
panel
"""


def test_an_edited_search_goes_on_after_a_restart_and_its_winner_is_trained(lab):
    lab.open(PANEL, "print(len(cl.searches()), 'search of', len(panel.study.trials))")
    panel = lab.run(0)
    space = panel.locator("textarea")
    space.fill("lr: [0.01, 0.03]\n" + space.input_value())
    panel.get_by_role("button", name="Start").click()
    expect(panel).to_contain_text(re.compile("Trial [3-9]"))
    panel.get_by_role("button", name="Pause").click()
    expect(panel).to_contain_text("digits-search-1 · paused")

    lab.restart()
    panel = lab.run(0)
    expect(panel).to_contain_text("digits-search-1 · unfinished")
    expect(space).to_have_value(re.compile(r"lr: \[0.01, 0.03\]"))
    panel.locator(".cifarlab-trials input").fill("20")
    panel.get_by_role("button", name="Resume").click()
    expect(panel).to_contain_text("digits-search-1 · finished")
    expect(lab.run(1)).to_contain_text("1 search of 20")
    lab.screenshot("search-panel", panel)
    panel.get_by_role("button", name="Train the winner fully").click()
    expect(panel).to_contain_text("training the winner: finished")
    assert "★ winner" in str(lab.save().cells[0].outputs)

    lab.restart()
    lab.reload()
    expect(panel.get_by_text("★ winner")).to_be_visible()
    expect(panel.get_by_text("model not found")).to_be_hidden()
