from pathlib import Path

import pytest

from cifarlab.analysis.history_file import read_history
from cifarlab.errors import CifarlabError

CLASSIC = ",loss,train_accuracy_history\n0,0.5,0.75\n1,0.125,0.875\n"
ROWS = [
    {"epoch": 1, "train_loss": 0.5, "train_accuracy": 0.75},
    {"epoch": 2, "train_loss": 0.125, "train_accuracy": 0.875},
]


def read(text):
    Path("history.csv").write_bytes(text.encode())
    return read_history(Path("history.csv"))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLASSIC,
        CLASSIC.replace("\n", "\r\n\r\n"),
        CLASSIC.replace(",", ";").replace(".", ","),
        CLASSIC.replace(",", "\t"),
        "My run\n\n" + CLASSIC.upper(),
        CLASSIC.replace("0.75", "75%"),
        "loss,train_accuracy_history\n0.5,0.75\n0.125,0.875",
        "epoch,step,train_loss,train_accuracy,val_loss\n2,8,0.125,0.875,\n1,4,0.5,0.75,\n",
    ],
)
def test_files_as_people_save_them(text):
    assert read(text) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_excels_encodings_and_separator_line(encoding):
    Path("history.csv").write_bytes(
        ("sep=;\nMon entraînement\n" + CLASSIC.replace(",", ";")).encode(encoding)
    )
    assert read_history(Path("history.csv")) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\n1,cat\n", "no history headings"),
        (CLASSIC.splitlines()[0], "no epochs"),
        (CLASSIC.replace("0.125", "low"), "line 3: train_loss is 'low'"),
        (CLASSIC.replace("0.75", "75"), "line 2: train_accuracy is '75'"),
        (CLASSIC.replace(".", ","), "line 2 has 5 values"),
    ],
)
def test_bad_files_are_explained(text, message):
    with pytest.raises(CifarlabError, match=message):
        read(text)
