"""timm's networks, with a new head and at any image size."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from cifarlab.data import hub
from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.models.vit_forward import is_plain_vit, vit_features

REMOTE_PREFIXES = ("hf-hub:", "local-dir:")
USUAL_SIZE = 224


def is_backbone(model: nn.Module) -> bool:
    return hasattr(model, "pretrained_cfg") and hasattr(model, "forward_head")


def _configuration(name: str, alternatives: Sequence[str] = ()) -> Any:
    import timm

    if name.startswith(REMOTE_PREFIXES):
        return None
    if not timm.is_model(name):
        hint = did_you_mean(name, [*alternatives, *timm.list_models()])
        raise CifarlabError(
            f"model is {name!r}, which is not built in, a timm name, or of the form module:Name.{hint}"
        )
    try:
        return timm.get_pretrained_cfg(name)
    except RuntimeError:
        known = timm.list_pretrained(name.split(".")[0] + ".*")
        raise CifarlabError(
            f"model is {name!r}, but timm has no such weights.{did_you_mean(name, known)}"
        ) from None


def native_size(name: str, pretrained: bool, alternatives: Sequence[str]) -> int | None:
    """The image side that the weights were trained at, or None where the data's own will do."""
    configuration = _configuration(name, alternatives)
    if configuration is None:
        return USUAL_SIZE
    return configuration.input_size[-1] if pretrained or configuration.fixed_input_size else None


def create_backbone(
    name: str, pretrained: bool, num_classes: int, input_shape: Sequence[int], arguments: dict[str, Any]
) -> nn.Module:
    import timm

    configuration = _configuration(name)
    arguments = dict(arguments)
    if configuration.fixed_input_size if configuration else "vit" in name:
        arguments.setdefault("img_size", tuple(input_shape[1:]))
    if pretrained and configuration and "pretrained_cfg_overlay" not in arguments:
        if not configuration.has_weights:
            raise CifarlabError(
                f"timm has no weights for {name!r}. Set pretrained to false to train it anew."
            )
        if configuration.hf_hub_id and not configuration.hf_hub_filename:
            arguments["pretrained_cfg_overlay"] = {
                "file": _weights_file(configuration.hf_hub_id),
                "custom_load": False,
            }
    try:
        model: Any = timm.create_model(name, pretrained=pretrained, num_classes=num_classes, **arguments)
    except OSError as error:
        raise CifarlabError(f"The weights of {name!r} could not be loaded: {error}") from error
    head = model.get_classifier()
    if pretrained and isinstance(head, nn.Linear):
        # timm keeps the old head when the class count happens to match; zeros also start with no bias.
        for parameter in head.parameters():
            nn.init.zeros_(parameter)
    return model


def _weights_file(hub_id: str) -> str:
    """The cached weights if there are any, without asking the network."""
    from huggingface_hub import try_to_load_from_cache

    repository = f"timm/{hub_id}" if "/" not in hub_id else hub_id
    cached = try_to_load_from_cache(repository, "model.safetensors")
    if isinstance(cached, str):
        return cached
    try:
        return str(
            hub.download(repository, "model.safetensors", "model", f"Downloading the weights {repository}.")
        )
    except ConnectionError as error:
        raise CifarlabError(
            f"The pretrained weights {repository} are not on this machine and could not be downloaded from "
            f"huggingface.co: {error}. Connect to the internet once, or copy ~/.cache/huggingface "
            "from a machine that has them. To train without pretrained weights, use the recipe 'cnn' (--recipe cnn)."
        ) from error


def features(model: Any, images: Tensor, patch_drop: float = 0.0) -> Tensor:
    """What a backbone gives its classifier."""
    if is_plain_vit(model):
        return vit_features(model, images, patch_drop)
    return model.forward_head(model.forward_features(images), pre_logits=True)


def layer_numbers(model: Any) -> dict[str, int]:
    """Each parameter's depth: 0 for the stem, and the largest number for the head."""
    from timm.models import group_parameters

    return group_parameters(model, model.group_matcher(coarse=False), reverse=True)
