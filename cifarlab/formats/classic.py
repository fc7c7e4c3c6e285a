"""Checkpoints of the classic course script: a bare state dict of its VIT, in a file ending in .rar."""

from pathlib import Path
from typing import Any

from torch import nn

from cifarlab.analysis.report import Report
from cifarlab.analysis.scoring import score
from cifarlab.data.load import load_data
from cifarlab.errors import CifarlabError
from cifarlab.files import Root, project_root
from cifarlab.models.weights import load_weights, read_weights, unwrapped
from cifarlab.models.zoo.classic_vit import VIT
from cifarlab.stored.predictor import Predictor

SUFFIX = ".rar"


def find_checkpoint(name: str, root: Root) -> Path | None:
    folder = project_root(root) / "checkpoint"
    places = (Path(name).expanduser(), folder / name, folder / f"{name}{SUFFIX}")
    if (folder / name / "run.json").exists():
        return None
    found = next((path for path in places if path.is_file()), None)
    stem = name.removesuffix(SUFFIX)
    if found is not None and Path(name).name == name and (folder / stem / "run.json").exists():
        raise CifarlabError(
            f"{name!r} could mean the run '{stem}' or the classic checkpoint {found}. "
            f"Give --name {stem} for the run, or the file's path for the checkpoint."
        )
    return found


def score_classic(
    path: Path, data: Any, root: Root, device: str | None, tta: bool | None, precision: str | None
) -> Report:
    """The file says nothing of its classes, so they are the data's, in order. Nothing is downloaded."""
    data = load_data(data, root=root).at_size(224)
    weights = {unwrapped(key): tensor for key, tensor in read_weights(path).items()}
    if "classify.weight" not in weights:
        raise CifarlabError(
            f"{path} is not a checkpoint of the classic script: it has no classify.weight. "
            "To test a cifarlab run, give its name."
        )
    outputs = len(weights["classify.weight"])
    if outputs != len(data.classes):
        raise CifarlabError(
            f"{path} tells {outputs} classes apart, but the data '{data.name}' has {len(data.classes)}. "
            "Give the data that it trained on with --data."
        )

    def make_model() -> nn.Module:
        model = VIT(pretrained=False, num_classes=outputs)
        load_weights(model, weights, str(path))
        return model.eval()

    predictor = Predictor(
        name=path.name.removesuffix(SUFFIX),
        make_model=make_model,
        preprocessing={"shape": (3, 224, 224), "mean": [0.0], "std": [1.0]},
        classes=data.classes,
        outputs=outputs,
        shape=data.shape,
        reading=data.reading,
        flip=data.flip,
        precision="float32",
        device=device,
    )
    return score(predictor, data.test, "test", tta, precision)
