"""The one YAML reader: bounded, and strict about keys given twice and numbers that read two ways."""

import re
from pathlib import Path
from typing import Any

import yaml

from cifarlab.errors import CifarlabError

MAX_BYTES = 256 * 1024
MAX_VALUES = 100_000
MAX_DEPTH = 40
# PyYAML follows YAML 1.1, to which 010 is 8 and 1:30 is 90. In many countries 10.000 is ten thousand.
UNCLEAR_NUMBERS = {
    r"[-+]?0[\d_]+": "begins with a zero, which YAML takes for octal. Leave out the zero and any thousands separator",
    r".*:.*": "is a number in base 60 to YAML. Write one number, or a time such as 90s or 5min",
    r"[-+]?[1-9]\d{0,2}\.000": "may be {units} or {units}000. Write the one that you mean",
}


def read_yaml(path: str | Path) -> dict[str, Any]:
    """The mapping that a YAML file holds."""
    path = Path(path).expanduser()
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CifarlabError(f"{path} is over {MAX_BYTES // 1024} kB, the limit for a YAML file.")
        text = path.read_text(encoding="utf-8-sig")
        _count_values(yaml.compose(text, yaml.SafeLoader), path)
        document = yaml.safe_load(text)
    except OSError as error:
        raise CifarlabError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise CifarlabError(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from error
    except RecursionError as error:
        raise CifarlabError(f"{path} nests deeper than the limit of {MAX_DEPTH} levels.") from error
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or error
        remedy = " Indent with spaces, not tabs." if "\\t" in str(problem) else ""
        raise CifarlabError(f"{path}{place} is not valid YAML: {problem}.{remedy}") from error
    if not isinstance(document, dict):
        raise CifarlabError(f"{path} should hold lines of the form 'key: value', such as 'epochs: 5'.")
    return {str(key): value for key, value in document.items()}


def _count_values(node: yaml.Node | None, path: Path, depth: int = 0) -> int:
    """Walk the document as aliases would expand it, giving up at the limits and at what is unclear."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(node, yaml.ScalarNode) and node.tag.endswith((":int", ":float")):
        _check_number(node, path)
    count, children = 1, node.value if isinstance(node, yaml.CollectionNode) else []
    if isinstance(node, yaml.MappingNode):
        firsts: dict[str, yaml.Node] = {}
        for key, _ in children:
            if isinstance(key, yaml.ScalarNode) and firsts.setdefault(key.value, key) is not key:
                line = key.start_mark.line + 1
                raise CifarlabError(f"{path}, line {line}: '{key.value}' is given twice. Keep one.")
        children = [part for pair in children for part in pair]
    for child in children:
        count += _count_values(child, path, depth + 1)
        if count > MAX_VALUES:
            raise CifarlabError(f"{path} expands past the limit of {MAX_VALUES:,} values. Use fewer aliases.")
    return count


def _check_number(node: yaml.ScalarNode, path: Path) -> None:
    for pattern, problem in UNCLEAR_NUMBERS.items():
        if re.fullmatch(pattern, node.value):
            raise CifarlabError(
                f"{path}, line {node.start_mark.line + 1}: {node.value} "
                f"{problem.format(units=node.value.partition('.')[0])}. If it is text, put it in quotes."
            )
