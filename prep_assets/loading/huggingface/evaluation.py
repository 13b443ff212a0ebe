"""Evaluation over batches of any sizes, in which nothing is repeated to make the processes' shares equal."""

from typing import Any

import torch
import transformers
from accelerate.utils import recursively_apply

from prep_assets.kinds.tokens.flat import NO_LABEL


class ExactEvaluation(transformers.Trainer):
    """Gives the mean loss of all labels. The mean of the batches' losses would depend on how rows were batched."""

    _totals: list[torch.Tensor]
    """For each batch so far, its summed loss and its weight."""
    _has_rows = True
    """Whether this process's latest batch is more than padding."""

    def evaluation_loop(self, *args: Any, metric_key_prefix: str = "eval", **options: Any) -> Any:
        self._totals, self.gather_function = [], self._gather_rows
        output = super().evaluation_loop(*args, metric_key_prefix=metric_key_prefix, **options)  # type: ignore[misc]
        if self._totals and output.metrics is not None:
            loss, weight = self.accelerator.reduce(torch.stack(self._totals).sum(0))
            output.metrics[f"{metric_key_prefix}_loss"] = (loss / weight).item()
        return output

    def prediction_step(self, model: Any, inputs: dict[str, Any], *args: Any, **options: Any) -> Any:
        _, count = self.get_batch_samples(iter([inputs]), 1, self.args.device)
        own = (inputs["labels"] != NO_LABEL).sum().to(self.args.device)
        self._has_rows = bool(own)
        loss, *outputs = super().prediction_step(model, inputs, *args, **options)
        if loss is not None:
            # Where tokens are averaged across processes, the loss is a share of all their labels.
            is_share = count is not None and self.args.average_tokens_across_devices
            weight = (torch.as_tensor(count).flatten()[0] if is_share else own).float()
            self._totals.append(torch.stack([torch.where(own > 0, loss * weight, 0), weight]))
        return loss, *outputs

    def _gather_rows(self, values: Any) -> Any:
        """Only tensors of one size can be gathered, so each is padded to the largest, and the padding taken out."""
        accelerator = self.accelerator

        def gathered(tensor: torch.Tensor) -> Any:
            tensor = tensor if tensor.ndim else tensor[None]
            is_row = torch.full((len(tensor),), int(self._has_rows), device=tensor.device)
            tensor, is_row = accelerator.gather(accelerator.pad_across_processes((tensor, is_row)))
            return tensor[is_row.bool()]

        return recursively_apply(gathered, values)
