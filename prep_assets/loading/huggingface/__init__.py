"""Hugging Face's `Trainer`, for datasets of flat ids. Start reading at `trainer`."""

from prep_assets.errors import needs_extra

with needs_extra("huggingface"):
    from prep_assets.loading.huggingface.trainer import Trainer

__all__ = ["Trainer"]
