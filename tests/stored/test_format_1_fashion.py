"""format_1_fashion.zip is a run of 0.2.0 on a tiny stand-in for Fashion-MNIST. Never write it anew."""

import shutil
from pathlib import Path

import numpy as np

import cifarlab as cl


def test_a_run_keeps_the_hubs_spelling_of_the_first_class():
    shutil.unpack_archive(Path(__file__).with_name("format_1_fashion.zip"))
    expected, today = np.load("probabilities.npy"), cl.load_data("fashion-mnist")
    run = cl.open_run("fashion", device="cpu")
    assert (run.data.classes[0], today.classes[0]) == ("T - shirt / top", "T-shirt/top")
    for report in (run.test(), run.test("fashion-mnist"), run.test(today)):
        np.testing.assert_allclose(report.probabilities, expected, atol=1e-4)
    assert cl.Run(today, name="fashion", **run.settings).status == "finished"
    assert run.extend(1, progress=False).history.epoch.tolist() == [1, 2, 3]
