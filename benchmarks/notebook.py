"""In a real kernel: what live curves and a panel add to training's CPU time, and how soon a button answers.

Also how long cl.runs() takes on 1,000 runs, and a train panel to open among them.
"""

import argparse
import ast
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

MODES = ("no display", "live curves", "TrainPanel")
AMONG_MANY_RUNS = """
import time, cifarlab as cl
def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
first, *later = (seconds(cl.runs) for _ in range(4))
print(f"cl.runs() on {len(cl.runs()):,} runs: {sorted(later)[1]:.2f} s; {first:.2f} s with its imports")
data, Panel = cl.load_data("digits"), cl.ui.TrainPanel
print(f"A TrainPanel opens among them in {sorted(seconds(lambda: Panel(data)) for _ in range(3))[1]:.2f} s")
"""


def cpu_seconds(data: Any, settings: dict[str, Any], mode: str) -> float:
    """Runs inside the kernel. The time is the whole process's, so it includes the threads that send drawings."""
    from IPython.display import display

    import cifarlab as cl

    settings = settings | {"name": "timed", "overwrite": True}
    if mode == "TrainPanel":
        display(panel := cl.ui.TrainPanel(data, **settings))
    began = time.process_time()
    if mode == "TrainPanel":
        panel.start()
        panel.wait()
    elif mode == "live curves":
        cl.train(data, **settings)
    else:  # The other two also leave a picture file, which is no part of being live.
        cl.train(data, progress=False, **settings).save_curves()
    return time.process_time() - began


def value_of(client: Any, expression: str, first: str = "") -> Any:
    options = {"user_expressions": {"value": expression}, "output_hook": lambda message: None}
    reply = client.execute_interactive(first, **options)["content"]
    if (answer := reply.get("user_expressions", {}).get("value", reply))["status"] != "ok":
        sys.exit(f"{answer['ename']}: {answer['evalue']}")
    return ast.literal_eval(answer["data"]["text/plain"])


def click(client: Any, button: str, words: list[str]) -> list[float]:
    """Click as a front end does. Gives the seconds until each of the words has been drawn."""
    content = {"comm_id": button, "data": {"method": "custom", "content": {"event": "click"}}}
    began, seconds = time.perf_counter(), list[float]()
    client.shell_channel.send(client.session.msg("comm_msg", content))
    for word in words:
        while word not in str(client.get_iopub_msg(timeout=600)["content"]):
            pass
        seconds.append(time.perf_counter() - began)
    return seconds


def time_training(client: Any, rounds: int) -> None:
    """The modes take turns, so that a drifting machine slows all alike."""
    seconds: dict[str, list[float]] = {mode: [] for mode in MODES}
    for turn in range(rounds):
        for mode in MODES[turn % 3 :] + MODES[: turn % 3]:
            seconds[mode].append(value_of(client, "took", f"took = cpu_seconds(data, settings, {mode!r})"))
    print(f"{'simple-cnn':<14}{'CPU s':>9}   added, round by round: median (least to most)")
    for mode, times in seconds.items():
        added = [mine / plain - 1 for mine, plain in zip(times, seconds[MODES[0]], strict=True)]
        print(
            f"{mode:<14}{median(times):>9.2f}   {median(added):+.1%} ({min(added):+.1%} to {max(added):+.1%})"
        )


def time_buttons(client: Any, rounds: int) -> None:
    for kind, more in (
        ("TrainPanel", "epochs=1000"),
        ("SearchPanel", "lr=cl.Range(1e-3, 1e-2), trials=1000"),
    ):
        cell = f"display(panel := cl.ui.{kind}(data, **settings | dict({more})))"
        ids = value_of(client, "{label: each.model_id for label, each in panel.buttons.items()}", cell)
        seconds = []
        for turn in range(rounds):
            (resumed,) = click(client, ids["Resume" if turn else "Start"], ["· running"])
            time.sleep(1 + turn / 7)
            seconds.append([*click(client, ids["Pause"], ["· pausing", "· paused"]), resumed if turn else 0])
        answers, halts, resumes = map(max, zip(*seconds, strict=True))
        print(
            f"{kind}, slowest of {rounds}: Pause answers in {answers:.3f} s and has saved in {halts:.3f} s; "
            f"Resume answers in {resumes:.3f} s"
        )


def main() -> None:
    from jupyter_client.manager import run_kernel

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar10", help="a named set, or a folder of the four npy files")
    parser.add_argument("--limit", type=int, default=15_000)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--quick", action="store_true", help="short rounds on digits, to see that it runs")
    options = parser.parse_args()
    source = str(Path(options.data).resolve()) if Path(options.data).exists() else options.data
    settings = {"recipe": "simple-cnn", "limit": options.limit, "epochs": options.epochs}
    if options.quick:
        source, settings["limit"], options.rounds = "digits", 500, 2

    with tempfile.TemporaryDirectory() as folder:
        with run_kernel(cwd=folder) as client:
            setup = "import runpy, cifarlab as cl\n"
            setup += f"cpu_seconds = runpy.run_path({str(Path(__file__).resolve())!r})['cpu_seconds']\n"
            setup += f"data, settings = cl.load_data({source!r}), {settings}"
            value_of(
                client, f"[cpu_seconds(data, settings | dict(epochs=1), mode) for mode in {MODES}]", setup
            )
            time_training(client, options.rounds)
            time_buttons(client, options.rounds)
        for number in range(998):
            runs = Path(folder, "checkpoint")
            shutil.copytree(runs / "timed", runs / str(number), copy_function=os.link)
        subprocess.run([sys.executable, "-c", AMONG_MANY_RUNS], cwd=folder, check=True)


if __name__ == "__main__":
    main()
