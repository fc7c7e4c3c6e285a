"""A quicker way through timm's plain vision transformers, with the same result."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# Below this many tokens a CPU multiplies the matrices out faster than its fused attention runs.
FEW_TOKENS = 128


def is_plain_vit(model: Any) -> bool:
    """Whether `model` is a timm ViT that reads its class token and has only the usual parts."""

    def is_a(part: object, name: str) -> bool:
        return type(part).__name__ == name and type(part).__module__.startswith("timm.")

    if not is_a(model, "VisionTransformer") or model.global_pool != "token" or model.attn_pool is not None:
        return False
    return all(
        is_a(block, "Block") and is_a(block.attn, "Attention") and getattr(block.attn, "gate", None) is None
        for block in model.blocks
    )


def vit_features(model: Any, images: Tensor, patch_drop: float = 0.0) -> Tensor:
    """What the head takes. The last block works on the class token alone, since nothing reads the others."""
    tokens = model.norm_pre(model.patch_drop(model._pos_embed(model.patch_embed(images))))
    if patch_drop:
        tokens = _drop_patches(tokens, model.num_prefix_tokens, patch_drop)
    blocks = list(model.blocks)
    for block in blocks:
        tokens = _block(block, tokens, only_class_token=block is blocks[-1])
    return model.forward_head(model.norm(tokens), pre_logits=True)


def _drop_patches(tokens: Tensor, prefix: int, share: float) -> Tensor:
    count, length, width = tokens.shape
    ranks = torch.rand(count, length, device=tokens.device)
    ranks[:, :prefix] = torch.arange(-prefix, 0, device=tokens.device)
    kept = ranks.argsort(1)[:, : prefix + max(1, round((length - prefix) * (1 - share)))]
    return tokens.gather(1, kept[:, :, None].expand(-1, -1, width))


def _block(block: Any, tokens: Tensor, only_class_token: bool) -> Tensor:
    attention = block.attn
    normed = block.norm1(tokens)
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
        mixed = attention.attn_drop((query @ key.contiguous().mT * attention.scale).softmax(-1)) @ value
    else:
        dropout = attention.attn_drop.p if attention.training else 0.0
        mixed = functional.scaled_dot_product_attention(query, key, value, dropout_p=dropout)
    attended = attention.proj_drop(attention.proj(attention.norm(mixed.transpose(1, 2).flatten(2))))
    tokens = tokens + block.drop_path1(block.ls1(attended))
    return tokens + block.drop_path2(block.ls2(block.mlp(block.norm2(tokens))))
