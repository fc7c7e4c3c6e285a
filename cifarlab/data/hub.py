"""Downloads from Hugging Face that fail at once when there is no network, and outlast a busy server."""

import errno
import os
from pathlib import Path

from cifarlab.data.storage import DISK_FULL
from cifarlab.errors import CifarlabError, say

DISK_FAULTS = (*DISK_FULL, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


class NoSuchFile(ConnectionError):
    """The Hub answered, and the repository has no file of this name."""


def download(repository: str, file: str, kind: str, notice: str, folder: Path | None = None) -> Path:
    """Fetch a file of a 'dataset' or 'model' into `folder` or the library's cache, or raise ConnectionError."""
    from huggingface_hub import constants, hf_hub_download, hf_hub_url

    if constants.HF_HUB_OFFLINE:
        raise ConnectionError("HF_HUB_OFFLINE is set")
    endpoint = os.environ.get("HF_ENDPOINT")
    try:
        _knock(hf_hub_url(repository, file, repo_type=kind, endpoint=endpoint))
        say(notice)
        return Path(hf_hub_download(repository, file, repo_type=kind, local_dir=folder, endpoint=endpoint))
    except Exception as error:  # The types differ with the HTTP library that huggingface_hub uses.
        if getattr(error, "errno", None) in DISK_FAULTS or (isinstance(error, OSError) and error.filename):
            if folder:
                raise
            raise CifarlabError(
                f"Cannot keep {repository}: {error}. Set HF_HOME to a writable folder, on a disk with file locks."
            ) from None
        # After its retries, the client blames the connection for whatever the server said.
        cause = error.__cause__ if _status(error.__cause__) else error
        reason = (str(cause) or type(cause).__name__).splitlines()[0][:200].rstrip(".")
        raise (NoSuchFile if _status(error) == 404 else ConnectionError)(reason) from None


def _knock(url: str) -> None:
    """Raise if there is no network or no such file. The download would retry for half a minute or more.

    A server that is busy, slow or cut off may do better the next time, so that is left to the download.
    """
    from huggingface_hub import get_hf_file_metadata

    try:
        get_hf_file_metadata(url, timeout=10)
    except Exception as error:
        if _status(error) == 404 or type(error).__name__.startswith("Connect"):
            raise


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)
