import re

from playwright.sync_api import expect


def test_search_pause_resume_and_train_the_winner(lab):
    lab.open(
        "import cifarlab as cl\n"
        'panel = cl.ui.SearchPanel("digits", space="simple-cnn", hurdles=True, trials=500, epochs=4, limit=500)\n'
        "panel",
        "print('designs', len(panel.study.trials))",
    )
    panel = lab.run(0)
    space = panel.locator("textarea")
    space.fill("lr: [0.01, 0.03]\n" + space.input_value())
    panel.get_by_role("button", name="Start").click()
    expect(panel).to_contain_text("Parameter importance")
    expect(lab.run(1)).to_contain_text(re.compile(r"designs \d"))
    panel.get_by_role("button", name="Pause").click()
    expect(panel).to_contain_text("paused")
    panel.locator(".cifarlab-trials input").fill("14")
    panel.get_by_role("button", name="Resume").click()
    expect(panel).to_contain_text("Best: run")
    lab.screenshot("search-panel", panel)
    panel.get_by_role("button", name="Train the winner fully").click()
    expect(panel).to_contain_text("training the winner: finished")
    assert "Leaderboard" in str(lab.save().cells[0].outputs)
