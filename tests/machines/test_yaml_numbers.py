from pathlib import Path

import pytest
import yaml

from cifarlab.errors import CifarlabError
from cifarlab.yaml_file import read_yaml


def read(text):
    Path("a.yaml").write_text(text, encoding="utf-8")
    return read_yaml("a.yaml")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("epochs: 010", "010 begins with a zero"),
        ("name: 007", "007 begins with a zero.*quotes"),
        ("model_args: {widths: [1,024]}", "024 begins with a zero.*thousands"),
        ("limit: 10.000", "may be 10 or 10000"),
        ("budget: 1:30", "1:30 is a number in base 60.*5min"),
    ],
)
def test_a_number_that_reads_two_ways_is_refused_with_its_line(line, message):
    with pytest.raises(CifarlabError, match=f"line 2: .*{message}"):
        read(f"seed: 0\n{line}\n")


def test_plain_numbers_and_quoted_text_are_kept():
    values = [0, 10, -0.5, 0.010, 10.0, 125.307, 10_000, 0.0, "010", "1:30", "10.000"]
    typed = "[0, 10, -0.5, 0.010, 10.0, 125.307, 10_000, 0.000, '010', '1:30', '10.000']"
    assert read(f"a: {typed}") == read(yaml.safe_dump({"a": values})) == {"a": values}
