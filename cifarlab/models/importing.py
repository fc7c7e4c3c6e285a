"""Code that a setting names as module:Name."""

import pkgutil
from typing import Any

from cifarlab.errors import CifarlabError

REMOTE_PREFIXES = ("hf-hub:", "local-dir:")  # timm's names that also hold a colon


def is_import_path(name: str | None) -> bool:
    return name is not None and ":" in name and not name.startswith(REMOTE_PREFIXES)


def is_own(path: str) -> bool:
    """Whether an import path names cifarlab's code rather than the user's."""
    return path.startswith("cifarlab.")


def import_object(setting: str, path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise CifarlabError(f"{setting} is {path!r}, which cannot be imported: {error}.") from error
