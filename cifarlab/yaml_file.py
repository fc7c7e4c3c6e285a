"""The one YAML reader: bounded, and strict about keys given twice."""

from pathlib import Path
from typing import Any

import yaml

from cifarlab.errors import CifarlabError

MAX_BYTES = 256 * 1024
MAX_VALUES = 100_000
MAX_DEPTH = 40


def read_yaml(path: str | Path) -> dict[str, Any]:
    """The mapping that a YAML file holds."""
    path = Path(path).expanduser()
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CifarlabError(f"{path} is over {MAX_BYTES // 1024} kB, the limit for a YAML file.")
        text = path.read_text(encoding="utf-8-sig")
        _check_tree(yaml.compose(text, yaml.SafeLoader), path)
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


def _check_tree(root: yaml.Node | None, path: Path) -> None:
    """Walk the document as aliases would expand it, giving up at the limits."""
    pending = [(root, 0)]
    for _ in range(MAX_VALUES):
        if not pending:
            return
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise CifarlabError(f"{path} nests deeper than the limit of {MAX_DEPTH} levels.")
        if isinstance(node, yaml.SequenceNode):
            pending += [(child, depth + 1) for child in node.value]
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, child in node.value:
                if isinstance(key, yaml.ScalarNode):
                    if key.value in seen:
                        line = key.start_mark.line + 1
                        raise CifarlabError(f"{path}, line {line}: '{key.value}' is given twice. Keep one.")
                    seen.add(key.value)
                pending += [(key, depth + 1), (child, depth + 1)]
        if len(pending) > MAX_VALUES:
            break
    raise CifarlabError(f"{path} expands to over {MAX_VALUES:,} values, the limit. Use fewer aliases.")
