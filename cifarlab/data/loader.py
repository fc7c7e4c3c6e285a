"""Arrays as a torch Dataset, for people who write their own loop."""

from collections.abc import Callable
from typing import Any

from torch.utils.data import Dataset

from cifarlab.errors import CifarlabError


class CIFARLoader(Dataset):
    """Item i is `(transform(image[i]), label[i])`."""

    def __init__(self, image: Any, label: Any, transform: Callable[[Any], Any] | None = None) -> None:
        if len(image) != len(label):
            raise CifarlabError(
                f"CIFARLoader got {len(image):,} images but {len(label):,} labels. Give one label per image."
            )
        self.image, self.label, self.transform = image, label, transform

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image = self.image[index]
        return (image if self.transform is None else self.transform(image)), self.label[index]
