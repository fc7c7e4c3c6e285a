"""A run as one file that predicts without cifarlab: ONNX or torch.export."""

import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram

from cifarlab.data.reading import Reading
from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.files import check_output, replacing

if TYPE_CHECKING:
    from cifarlab.runs.predictor import Predictor

ENDINGS = {"onnx": ".onnx", "torch": ".pt2"}
ALIASES = {"pt2": "torch", "torch.export": "torch"}
TOLERANCE = 1e-3


def export(predictor: "Predictor", path: str | os.PathLike[str] | None, format: str | None = None) -> Path:
    """Write preprocessing, model and class names to `path`, after checking that the file agrees with the run.

    The format, 'onnx' or 'torch', follows the path's ending (.onnx or .pt2) unless it is given.
    """
    format = _choose_format(path, format)
    target = check_output(path or predictor.name + ENDINGS[format])
    if format == "onnx" and not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise CifarlabError("ONNX export needs pip install 'cifarlab[onnx]'. A .pt2 file needs nothing more.")
    pipeline = predictor.pipeline()
    images = _examples(predictor, 3)
    metadata = _metadata(predictor, images)
    with replacing(target) as draft, _quiet(), torch.no_grad():
        try:
            example = (_examples(predictor, 2),)
            program = torch.export.export(
                pipeline, example, dynamic_shapes=({0: Dim("batch")},), strict=False
            )
            save = _save_onnx if format == "onnx" else _save_torch
            outputs = save(program, draft, metadata, images)
        except OSError:
            raise
        except Exception as error:  # Tracing a user's model can fail in many ways.
            reason = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise CifarlabError(
                f"Run '{predictor.name}' cannot be exported as {format}: {reason} "
                "The model must not branch on its input's values. run.model is a plain torch module."
            ) from error
        if not np.allclose(outputs, expected := pipeline(images).numpy(), rtol=TOLERANCE, atol=TOLERANCE):
            raise CifarlabError(
                f"The {format} export of run '{predictor.name}' differs from the run by "
                f"{np.abs(outputs - expected).max():.2g}, so it was not kept. Try the other format."
            )
    return target


def _choose_format(path: str | os.PathLike[str] | None, format: str | None) -> str:
    ending = Path(path or "").suffix.lower()
    implied = next((name for name, own in ENDINGS.items() if own == ending), None)
    if format is None:
        if path and implied is None:
            raise CifarlabError(f"Cannot tell the format of {path}. End the name in .onnx or .pt2.")
        return implied or "onnx"
    format = ALIASES.get(format.lower(), format.lower())
    if format not in ENDINGS:
        raise CifarlabError(f"format is {format!r}.{did_you_mean(format, ENDINGS)} Use 'onnx' or 'torch'.")
    if implied not in (None, format):
        raise CifarlabError(
            f"format is {format!r} but the file is {path}. End the name in {ENDINGS[format]}."
        )
    return format


def _examples(predictor: "Predictor", count: int) -> Tensor:
    channels, height, width = predictor.shape
    noise = torch.rand(count, height, width, channels, generator=torch.Generator().manual_seed(count))
    reading = Reading.from_json(predictor.reading or {}, (channels, height, width))
    return noise if reading.scale is None else (noise * 256).to(torch.uint8)


def _metadata(predictor: "Predictor", images: Tensor) -> dict[str, str]:
    takes_bytes = images.dtype == torch.uint8
    described = {
        "shape": ["batch", *images.shape[1:]],
        "dtype": "uint8" if takes_bytes else "float32",
        "values": "0-255, RGB or grey" if takes_bytes else "standardised as the training data was",
        "other_sizes": "turn upright, crop the centre to these proportions and resize (bicubic)",
    }
    return {"classes": json.dumps(list(predictor.classes)), "input": json.dumps(described)}


def _save_onnx(program: ExportedProgram, path: Path, metadata: dict[str, str], images: Tensor) -> np.ndarray:
    import onnxruntime

    output = "probabilities" if json.loads(metadata["classes"]) else "values"
    converted = torch.onnx.export(program, input_names=["images"], output_names=[output], verbose=False)
    assert converted is not None
    converted.model.metadata_props.update(metadata)
    for node in converted.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of the machine that exported.
    converted.save(path, external_data=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {"images": images.numpy()})[0]


def _save_torch(program: ExportedProgram, path: Path, metadata: dict[str, str], images: Tensor) -> np.ndarray:
    with path.open("w+b") as file:
        torch.export.save(program, file, extra_files=metadata)
        file.seek(0)
        return torch.export.load(file).module()(images).numpy()


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn at length about their own insides."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
