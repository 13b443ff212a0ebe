"""Tells whether a model of `transformers` keeps packed rows apart."""

from typing import Any

import torch

_ROW = 8


@torch.inference_mode(False)
def leaks(model: Any) -> bool:
    """Say whether a row's outputs depend on the row before it, as in BLOOM, or through a convolution or a state.

    Where they do not, the gradient is exactly zero. Outputs alone would not tell a small leak from rounding.
    """
    embedded: list[torch.Tensor] = []

    def watch(_layer: Any, _ids: Any, vectors: torch.Tensor) -> torch.Tensor:
        embedded.append(vectors.detach().requires_grad_())
        return embedded[-1].clone()

    ids = torch.arange(2 * _ROW, device=model.device)[None]
    with torch.enable_grad(), model.get_input_embeddings().register_forward_hook(watch):
        outputs = model.base_model(input_ids=ids, position_ids=ids % _ROW, use_cache=False)[0]
        (gradient,) = torch.autograd.grad(outputs[0, _ROW:, 0].sum(), embedded[0])
    return bool(gradient[0, :_ROW].any())
