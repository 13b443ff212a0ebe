"""Reading releases for training. Imports neither Dagster, pandas, torch nor the build side.

The adapters are the modules `torch` and `lightning`, with the extra `torch`, and `huggingface`, with its own extra.
"""

from prep_assets.kinds.collate import delay, pad, undelay
from prep_assets.loading.dataset import Dataset, open_dataset
from prep_assets.loading.sampling.batch_sampler import BatchSampler
from prep_assets.loading.sampling.block_sampler import BlockSampler
from prep_assets.loading.sampling.report import EpochReport
from prep_assets.loading.view import Index

__all__ = ["BatchSampler", "BlockSampler", "Dataset", "EpochReport", "Index", "delay", "open_dataset", "pad", "undelay"]
