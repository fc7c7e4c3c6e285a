"""Loading works when the cache cannot be written, and names CIFARLAB_CACHE when nothing can."""

import errno
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from saved_forms import FORMS, write_class_folders

from cifarlab.data import storage
from cifarlab.data.load import load_data
from cifarlab.errors import CifarlabError


@pytest.mark.parametrize("fault", ["unwritable", "full"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_loads_without_the_cache(form, fault, splits, tmp_path, cache, monkeypatch):
    monkeypatch.setattr(storage, "MAX_BYTES_IN_MEMORY", 1000)
    if fault == "full":
        free = lambda folder: SimpleNamespace(free=0 if folder.is_relative_to(cache) else 2**40)  # noqa: E731
        monkeypatch.setattr(shutil, "disk_usage", free)
    else:  # Permissions do not bind root, but nobody can write beneath a file.
        cache.rmdir()
        cache.touch()
    data = load_data(FORMS[form](tmp_path / "set", splits))
    np.testing.assert_array_equal(data.train.images, splits["train"][0])


def test_with_nowhere_to_write_photos_load_and_the_rest_names_the_remedy(splits, monkeypatch):
    write_class_folders("set", *splits["train"])
    archive = shutil.make_archive("set", "zip", "set")

    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(Path, "mkdir", refuse)
    monkeypatch.setattr(tempfile, "mkdtemp", refuse)
    assert len(load_data("set").classes) == 3
    monkeypatch.setattr(storage, "MAX_BYTES_IN_MEMORY", 1000)
    for what in (archive, "set", splits["train"]):
        with pytest.raises(CifarlabError, match="Read-only file system.*CIFARLAB_CACHE"):
            load_data(what)
