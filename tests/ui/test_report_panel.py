import re

import numpy as np

import cifarlab as cl
from cifarlab.analysis.report import Report
from cifarlab.data.split import Split


def ids_on(gallery):
    return [int(number) for number in re.findall(r">#(\d+)<", gallery.page.value)]


def test_every_mistake_of_a_pair_can_be_paged_to_once():
    random = np.random.default_rng(0)
    labels, scores = random.integers(0, 2, 300), random.dirichlet([1, 1], 300)
    examples = Split(random.integers(0, 255, (300, 4, 4, 1), np.uint8), labels)
    panel = cl.ui.ReportPanel(Report("coin", "test", ["heads", "tails"], examples, scores))
    panel.cells[0, 1].click()
    wrong = labels != scores.argmax(1)
    for gallery, wanted in ((panel.pair, wrong & (labels == 0)), (panel.worst, wrong)):
        seen = ids_on(gallery)
        assert gallery.previous.disabled and len(seen) < wanted.sum()
        while not gallery.next.disabled:
            gallery.next.click()
            seen += ids_on(gallery)
        gallery.next.click()
        assert sorted(seen) == np.flatnonzero(wanted).tolist() and ids_on(gallery)[-1] == seen[-1]
    panel.cells[1, 0].click()
    assert panel.pair.first == 0
