"""A run as one file that predicts without cifarlab: ONNX or torch.export."""

import copy
import io
import json
import logging
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from cifarlab.accelerate import int8
from cifarlab.analysis.outputs import claim, is_marked
from cifarlab.data.ingest.matching import Reading
from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.files import replacing
from cifarlab.stored.predictor import Predictor

ENDINGS = {"onnx": ".onnx", "torch": ".pt2"}
FIRST_BYTES = {"onnx": b"\x08", "torch": b"PK"}
TOLERANCES = {None: 1e-3, "float32": 1e-3, "int8": 0.1}  # In 8 bits, a rounding that differs is magnified.


def export(
    predictor: Predictor, path: str | Path, format: str | None = None, precision: str | None = None
) -> Path:
    """Write preprocessing, model and class names to `path`, after checking that the file agrees with the run.

    The format, 'onnx' or 'torch', follows the path's ending (.onnx or .pt2) unless it is given.
    """
    format = _choose_format(path, format)
    if precision not in TOLERANCES or (precision == "int8" and format != "onnx"):
        raise CifarlabError(f"precision is {precision!r}. An export is in float32, or as ONNX in int8.")

    def is_export(old: Path) -> bool:
        """Under another ending than the format's own, an export is known by its metadata."""
        return old.suffix.lower() == ENDINGS[format] or is_marked(old, FIRST_BYTES[format], b"other_sizes")

    target = claim(path, f"an earlier {format} export", is_export)
    if format == "onnx" and not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise CifarlabError("ONNX export needs pip install 'cifarlab[onnx]'. A .pt2 file needs nothing more.")
    pipeline: nn.Module = predictor.pipeline()
    images, metadata = _described_input(predictor)
    if precision == "int8":
        predictor.check_int8(pipeline)
    example = images[:2].clone()  # The check below uses another batch size than the trace.
    is_scripted = any(map(_is_scripted, pipeline.modules()))
    with warnings.catch_warnings(action="ignore"), ExitStack() as stack, torch.no_grad():
        # The exporters warn at length about their own insides.
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        if precision == "int8":
            pipeline = _replaced(pipeline, int8.is_wide, int8.Int8Linear)
        expected = pipeline(images).numpy()
        try:
            if is_scripted:
                pipeline = _replaced(copy.deepcopy(pipeline), _is_scripted, _Unscripted)
                pipeline(example)
            any_batch = ({0: Dim("batch")},)
            program = torch.export.export(pipeline, (example,), dynamic_shapes=any_batch, strict=False)
            pack = _as_onnx if format == "onnx" else _as_torch
            content, outputs = pack(program, metadata, images)
        except Exception as error:  # Tracing a user's model can fail in many ways.
            cause = _first_cause(error)
            reason = (str(cause).strip() or type(cause).__name__).splitlines()[0].rstrip(".") + ". "
            if isinstance(cause, GuardOnDataDependentSymNode):
                reason += "The model must not branch on its input's values. "
            elif isinstance(error, torch.onnx.OnnxExporterError):
                reason += "ONNX cannot express all that torch can: try a .pt2 file. "
            elif is_scripted:
                reason += "It holds TorchScript, not all of which torch can convert: train it unscripted. "
            reason += "run.model is a plain torch module."
            raise CifarlabError(f"Run '{predictor.name}' cannot be exported as {format}: {reason}") from error
    if not np.allclose(outputs, expected, TOLERANCES[precision], TOLERANCES[precision]):
        raise CifarlabError(
            f"The {format} export of run '{predictor.name}' differs from the run by "
            f"{np.abs(outputs - expected).max():.2g}, so it was not kept. Try the other format."
        )
    # Made in memory and written here, because torch's own writer aborts the process when the disk is full.
    with replacing(target) as draft:
        draft.write_bytes(content)
    return target


def _first_cause(error: BaseException) -> BaseException:
    """The ONNX exporter wraps the error that names the operation in others that name only its stages."""
    while isinstance(error, torch.onnx.OnnxExporterError) and error.__cause__:
        error = error.__cause__
    return error


class _Unscripted(nn.Module):
    """torch.export cannot trace TorchScript. This converts it at the first call, which shows its inputs."""

    def __init__(self, scripted: nn.Module) -> None:
        super().__init__()
        self.inner = scripted

    def forward(self, *inputs: Any) -> Any:
        if isinstance(self.inner, torch.jit.ScriptModule):
            from torch._export.converter import TS2EPConverter  # The way that torch.export itself advises.

            self.inner = TS2EPConverter(self.inner, inputs).convert().module()
        return self.inner(*inputs)


def _is_scripted(module: nn.Module) -> bool:
    return isinstance(module, torch.jit.ScriptModule)


def _replaced(
    module: nn.Module, matches: Callable[[Any], bool], make: Callable[[Any], nn.Module]
) -> nn.Module:
    if matches(module):
        return make(module)
    for name, child in module._modules.items():  # named_children() would skip a block's second use.
        module._modules[name] = None if child is None else _replaced(child, matches, make)
    return module


def _choose_format(path: str | Path, format: str | None) -> str:
    implied = next((name for name, own in ENDINGS.items() if own == Path(path).suffix.lower()), None)
    if not (chosen := (format or implied or "").lower().replace("pt2", "torch")):
        raise CifarlabError(f"Cannot tell the format of {path}. End the name in .onnx or .pt2.")
    if chosen not in ENDINGS:
        raise CifarlabError(f"format is {chosen!r}.{did_you_mean(chosen, ENDINGS)} Use 'onnx' or 'torch'.")
    if implied not in (None, chosen):
        raise CifarlabError(f"format is {chosen!r}, so {path} should end in {ENDINGS[chosen]}. Change one.")
    return chosen


def _described_input(predictor: Predictor) -> tuple[Tensor, dict[str, str]]:
    """Three images of noise, and the file's metadata."""
    channels, height, width = predictor.shape
    noise = torch.rand(3, height, width, channels, generator=torch.Generator().manual_seed(3))
    reading = Reading.from_json(predictor.reading or {}, (channels, height, width))
    takes_bytes = reading.scale is not None
    described = {
        "shape": ["batch", height, width, channels],
        "dtype": "uint8" if takes_bytes else "float32",
        "values": "0-255, RGB or grey" if takes_bytes else "standardised as the training data was",
        **reading.for_export,
    }
    metadata = {"classes": json.dumps(list(predictor.classes)), "input": json.dumps(described)}
    return (noise * 256).to(torch.uint8) if takes_bytes else noise, metadata


def _as_onnx(program: ExportedProgram, metadata: dict[str, str], images: Tensor) -> tuple[bytes, np.ndarray]:
    import onnxruntime

    output = "probabilities" if json.loads(metadata["classes"]) else "values"
    converted = torch.onnx.export(program, input_names=["images"], output_names=[output], verbose=False)
    assert converted is not None
    converted.model.metadata_props.update(metadata)
    for node in converted.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of the machine that exported.
    content = converted.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, session.run(None, {"images": images.numpy()})[0]


def _as_torch(program: ExportedProgram, metadata: dict[str, str], images: Tensor) -> tuple[bytes, np.ndarray]:
    torch.export.save(program, file := io.BytesIO(), extra_files=metadata)
    file.seek(0)
    return file.getvalue(), torch.export.load(file).module()(images).numpy()
