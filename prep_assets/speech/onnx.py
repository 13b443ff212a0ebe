"""Loads the models that come as ONNX files."""

from functools import cache
from typing import Any

from prep_assets.errors import ConfigError, needs_extra
from prep_assets.models.devices import CPU
from prep_assets.models.weights import Packaged

_CUDA = "CUDAExecutionProvider"


@cache
def session(weights: Packaged, device: str = CPU) -> Any:
    """Return a model that runs in one thread, since work is spread by process."""
    with needs_extra("speech"):
        import onnxruntime

    if device != CPU and _CUDA not in onnxruntime.get_available_providers():
        raise ConfigError(f"{weights.package} needs the package onnxruntime-gpu for {device}. Or remove `device`.")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    provider = "CPUExecutionProvider" if device == CPU else (_CUDA, {"device_id": int(device.partition(":")[2] or 0)})
    return onnxruntime.InferenceSession(weights.path, options, [provider])
