"""Vision transformers. In a pass through timm's plain ones, the last block works on the class token alone.

A patch embedding is one matrix product, which is quicker than a convolution with so few channels.
"""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from cifarlab.accelerate.layout import is_channels_last
from cifarlab.accelerate.shortcut import Scope, Shortcut, is_plain

NAME, PATCHES = "vit-pass", "patch-embedding"
SMALLEST_PATCH = 16
FEW_TOKENS = 128  # Below this many, a CPU multiplies the matrices out faster than its fused attention runs.
TORCH_PARTS = (nn.Linear, nn.Identity, nn.Dropout, nn.LayerNorm, nn.GELU, nn.SiLU, nn.ReLU)
TIMM_LAYERS = ("LayerNorm", "RmsNorm", "LayerScale", "DropPath", "Mlp", "GluMlp", "SwiGLU")
TIMM_ACTIVATIONS = ("GELU", "QuickGELU")


def is_timm(layer: Any, *names: str) -> bool:
    """By name, since timm takes seconds to import."""
    kind = type(layer)
    return kind.__name__ in names and kind.__module__.startswith("timm.") and is_plain(layer, kind)


def _is_tokenwise(layer: Any) -> bool:
    """Whether each token's result is the same without the others, and nobody would miss them."""
    if not (is_plain(layer, *TORCH_PARTS) or is_timm(layer, *TIMM_LAYERS, *TIMM_ACTIVATIONS)):
        return False
    draws = type(layer) is nn.Dropout and layer.training and layer.p > 0
    return not draws and all(map(_is_tokenwise, layer._modules.values()))


def _is_usual(block: Any) -> bool:
    if not (is_timm(block, "Block") and is_timm(block.attn, "Attention") and block.attn.fused_attn):
        return False
    attention = block.attn
    if getattr(attention, "gate", None) is not None or (attention.training and attention.attn_drop.p):
        return False
    parts = (part for part in (*block.children(), *attention.children()) if part is not attention)
    return type(attention.qkv) is nn.Linear and all(map(_is_tokenwise, parts))


def _matches(model: Any) -> bool:
    return (
        is_timm(model, "VisionTransformer")
        and (model.global_pool, model.attn_pool, model.grad_checkpointing) == ("token", None, False)
        and is_plain(model.blocks, nn.Sequential)
        and _is_tokenwise(model.norm)
    )


def features(model: Any, images: Tensor, scope: Scope) -> Tensor:
    """What the head takes. A block with anything unusual in it runs as it is."""
    tokens = model.norm_pre(model.patch_drop(model._pos_embed(model.patch_embed(images))))
    for number, block in enumerate(model.blocks, 1):
        if _is_usual(block):
            scope.taken.add(NAME)
            tokens = _block(block, tokens, only_class_token=number == len(model.blocks))
        else:
            tokens = block(tokens)
    return model.forward_head(model.norm(tokens), pre_logits=True)


def _block(block: Any, tokens: Tensor, only_class_token: bool) -> Tensor:
    attention, normed = block.attn, block.norm1(tokens)
    if only_class_token:
        inner = attention.num_heads * attention.head_dim
        weights = attention.qkv.weight.split([inner, 2 * inner])
        biases = (None, None) if attention.qkv.bias is None else attention.qkv.bias.split([inner, 2 * inner])
        tokens = tokens[:, :1]
        query = functional.linear(normed[:, :1], weights[0], biases[0])
        parts = (query, *functional.linear(normed, weights[1], biases[1]).chunk(2, -1))
    else:
        parts = attention.qkv(normed).chunk(3, -1)
    query, key, value = (part.unflatten(2, (attention.num_heads, -1)).transpose(1, 2) for part in parts)
    query, key = attention.q_norm(query), attention.k_norm(key)
    if tokens.is_cpu and key.shape[2] < FEW_TOKENS:
        mixed = (query @ key.contiguous().mT * attention.head_dim**-0.5).softmax(-1) @ value
    else:
        mixed = functional.scaled_dot_product_attention(query, key, value)
    attended = attention.proj_drop(attention.proj(attention.norm(mixed.transpose(1, 2).flatten(2))))
    tokens = tokens + block.drop_path1(block.ls1(attended))
    return tokens + block.drop_path2(block.ls2(block.mlp(block.norm2(tokens))))


def _run(model: Any, images: Tensor, scope: Scope) -> Tensor:
    return model.head(features(model, images, scope))


def _cuts_patches(layer: Any) -> bool:
    return (
        is_plain(layer, nn.Conv2d)
        and layer.stride == layer.weight.shape[2:]
        and min(layer.stride) >= SMALLEST_PATCH
        and (layer.padding, layer.dilation, layer.groups) == ((0, 0), (1, 1), 1)
    )


def _embed(layer: nn.Conv2d, images: Tensor, scope: Scope) -> Tensor | None:
    if not is_channels_last(images):
        return None
    scope.taken.add(PATCHES)
    height, width = layer.stride
    patches = images.unfold(2, height, height).unfold(3, width, width).movedim(1, 3).flatten(3)
    return functional.linear(patches, layer.weight.flatten(1), layer.bias).movedim(3, 1)


PATCH_SHORTCUT = Shortcut(PATCHES, lambda scope: scope.device.type == "cpu", _cuts_patches, _embed)
SHORTCUT = Shortcut(NAME, lambda scope: True, _matches, _run)
