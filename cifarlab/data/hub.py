"""Downloads from Hugging Face that fail at once when there is no network."""

import os
from pathlib import Path

from cifarlab.data.storage import DISK_FULL
from cifarlab.errors import CifarlabError, say


def download(repository: str, file: str, kind: str, notice: str, folder: Path | None = None) -> Path:
    """Fetch a file of a 'dataset' or 'model' into `folder` or the library's cache, or raise ConnectionError."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url

    if constants.HF_HUB_OFFLINE:
        raise ConnectionError("HF_HUB_OFFLINE is set")
    endpoint = os.environ.get("HF_ENDPOINT")
    try:
        # The download itself retries for half a minute before it admits that there is no network.
        get_hf_file_metadata(hf_hub_url(repository, file, repo_type=kind, endpoint=endpoint), timeout=10)
        say(notice)
        return Path(hf_hub_download(repository, file, repo_type=kind, local_dir=folder, endpoint=endpoint))
    except Exception as error:  # The types differ with the HTTP library that huggingface_hub uses.
        if getattr(error, "errno", None) in DISK_FULL or (isinstance(error, OSError) and error.filename):
            if folder:
                raise
            raise CifarlabError(
                f"Cannot keep {repository}: {error}. Set HF_HOME to a writable folder."
            ) from None
        reason = str(error) or type(error).__name__
        raise ConnectionError(reason.splitlines()[0][:200].rstrip(".")) from None
