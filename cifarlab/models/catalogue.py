"""What is known of a model from its name. Only timm's names make it import timm, and with it torch."""

from pathlib import Path
from typing import Any, NamedTuple

from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.models.importing import REMOTE_PREFIXES, is_import_path


class Profile(NamedTuple):
    builder: str
    recipe: str | None = None  # None stands for the schema's defaults
    size: int | None = None  # the image side in pixels; None takes the data's
    colour: bool = False  # whether grey images must be repeated to three channels
    arguments: dict[str, Any] = {}  # for the builder, where model_args do not say otherwise


RESNET, WIDE = "cifarlab.models.zoo.resnet:resnet", "cifarlab.models.zoo.wide_resnet:WideResNet"
BUILT_IN = {
    **{f"resnet{n}": Profile(RESNET, f"resnet{n}", arguments={"depth": n}) for n in (20, 32, 56, 110)},
    "resnet18-cifar": Profile("cifarlab.models.zoo.resnet:resnet18", "resnet18-cifar"),
    "vgg16-cifar": Profile("cifarlab.models.zoo.vgg:Vgg", "vgg16-cifar"),
    "wrn-28-10": Profile(WIDE, "wrn-28-10", arguments={"depth": 28, "widen": 10}),
    "wrn-16-4": Profile(WIDE, "wrn-16-4", arguments={"depth": 16, "widen": 4}),
    "fast-cnn": Profile("cifarlab.models.zoo.fast_cnn:FastCnn", "cnn"),
    "simple-cnn": Profile("cifarlab.models.zoo.simple_cnn:SimpleCnn", "simple-cnn"),
    "vit-classic": Profile("cifarlab.models.zoo.classic_vit:VIT", "vit-classic", 224, colour=True),
    "design": Profile("cifarlab.models.design.network:build_network"),
    "cells": Profile("cifarlab.models.zoo.cells:CellNetwork"),
    "transformer": Profile("cifarlab.models.zoo.cells:CellNetwork"),
    "evolved-transformer": Profile("cifarlab.models.zoo.cells:CellNetwork"),
}
# The modules of timm.models whose networks are built around self-attention.
TRANSFORMERS = """
    beit cait coat convit crossvit davit deepseek_vit deit efficientformer efficientformer_v2 efficientvit_mit
    efficientvit_msra eva gcvit gemma4_vit hiera hieradet_sam2 levit maxxvit mobilevit mvitv2 naflexvit nest
    nextvit pit pvt_v2 qwen3_vit shvit swin_transformer swin_transformer_v2 swin_transformer_v2_cr tiny_vit tnt
    twins visformer vision_transformer vision_transformer_hybrid vision_transformer_relpos
    vision_transformer_sam swiftformer vitamin volo xcit
"""


def is_timm_name(name: str) -> bool:
    return name not in BUILT_IN and not is_import_path(name)


def profile(name: str, pretrained: bool = True) -> Profile:
    if not is_timm_name(name):
        is_classic = name == BUILT_IN["vit-classic"].builder
        return BUILT_IN.get("vit-classic" if is_classic else name, Profile(name))
    builder, configuration = timm_entry(name)
    recipe = "vit" if builder.__module__.rpartition(".")[2] in TRANSFORMERS.split() else "finetune"
    size = configuration.input_size[-1] if pretrained or configuration.fixed_input_size else None
    return Profile(name, recipe, size, colour=True)


def recipe_for(model: str) -> str | None:
    """The recipe whose settings suit a name or a module:Name path; None stands for the schema's defaults."""
    return profile(model).recipe


def native_size(name: str, pretrained: bool) -> int | None:
    """The image side that a model expects when the experiment states none."""
    return profile(name, pretrained).size


def wants_colour(name: str) -> bool:
    return is_timm_name(name) or profile(name).colour


def timm_entry(name: str) -> tuple[Any, Any]:
    """The function with which timm builds this model, and its `PretrainedCfg`."""
    import timm

    architecture, stated = _read_config(name) if name.startswith(REMOTE_PREFIXES) else (name, None)
    if not timm.is_model(architecture):
        hint = did_you_mean(architecture, [*BUILT_IN, *timm.list_models()])
        raise CifarlabError(
            f"model is {architecture!r}, which is not built in, a timm name, or of the form module:Name.{hint}"
        )
    try:
        configuration: Any = timm.get_pretrained_cfg(architecture) or timm.models.PretrainedCfg()
    except RuntimeError:
        hint = did_you_mean(name, timm.list_pretrained(name.split(".")[0] + ".*"))
        raise CifarlabError(f"model is {name!r}, but timm has no such weights.{hint}") from None
    if stated is not None:
        configuration = timm.models.PretrainedCfg(
            input_size=stated.get("input_size", configuration.input_size),
            fixed_input_size=stated.get("fixed_input_size") or configuration.fixed_input_size,
        )
    return timm.models.model_entrypoint(architecture.partition(".")[0]), configuration


def _read_config(name: str) -> tuple[str, dict[str, Any]]:
    """The architecture and the configuration in the config.json of a folder or a repository."""
    from timm.models._hub import load_model_config_from_hf, load_model_config_from_path

    source, _, place = name.partition(":")
    try:
        if source == "hf-hub" and "@" in place:  # Only timm reads a revision.
            stated, architecture, _ = load_model_config_from_hf(place)
        else:
            folder = hub_file(place, "config.json").parent if source == "hf-hub" else place
            stated, architecture, _ = load_model_config_from_path(folder)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CifarlabError(
            f"model is {name!r}, but no config.json in timm's format could be read there ({error})."
        ) from error
    return architecture, stated


def cached_file(repository: str, file: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    return Path(cached) if isinstance(cached := try_to_load_from_cache(repository, file), str) else None


def hub_file(repository: str, file: str) -> Path:
    """A file of a model on Hugging Face. One that is cached is taken without asking the network."""
    from cifarlab.data import hub

    if cached := cached_file(repository, file):
        return cached
    return hub.download(repository, file, "model", f"Downloading {file} of {repository}.")
