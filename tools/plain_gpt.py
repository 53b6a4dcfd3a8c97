"""A small GPT in plain PyTorch, with its weights in bf16, for `faulty_trainer.py`."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import nn
from torch.nn import functional

VOCABULARY = 8192
_HEAD_WIDTH = 64


class Gpt:
    def __init__(self, layers: int, width: int, length: int, fused_attention: bool, device: str) -> None:
        with torch.device(device):
            self._tokens = nn.Embedding(VOCABULARY, width)
            self._positions = nn.Embedding(length, width)
            self._blocks = nn.ModuleList(_block(width) for _ in range(layers))
            self._head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, VOCABULARY, bias=False))
            self._future = torch.ones(length, length, dtype=torch.bool).triu(1)
        self._fused_attention = fused_attention
        modules = nn.ModuleList([self._tokens, self._positions, self._blocks, self._head])
        self.parameters = list(modules.bfloat16().parameters())

    def loss(self, tokens: Any, features: Any = None) -> Any:
        """`tokens` has one more in each row than the model's length. `features` are added to their embeddings."""
        hidden = self._tokens(tokens[:, :-1]) + self._positions.weight
        if features is not None:
            hidden = hidden + features
        for block in self._blocks:
            hidden = hidden + block["projection"](self._attend(block["qkv"](hidden)))
            hidden = hidden + block["mlp"](hidden)
        return functional.cross_entropy(self._head(hidden).flatten(0, 1), tokens[:, 1:].flatten())

    def _attend(self, qkv: Any) -> Any:
        query, key, value = (part.unflatten(-1, (-1, _HEAD_WIDTH)).transpose(1, 2) for part in qkv.chunk(3, dim=-1))
        if self._fused_attention:
            attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        else:
            scores = query @ key.transpose(-2, -1) / math.sqrt(_HEAD_WIDTH)
            attended = scores.masked_fill(self._future, -math.inf).softmax(dim=-1) @ value
        return attended.transpose(1, 2).flatten(2)


def _block(width: int) -> Any:
    mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
    qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
    return nn.ModuleDict({"qkv": qkv, "projection": nn.Linear(width, width), "mlp": mlp})
