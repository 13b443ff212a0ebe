"""Neural audio codecs: what a model's tokens are, and the way from a recording to tokens and back.

Describing a codec imports neither torch nor the audio libraries. Only loading one does.
"""

from prep_assets.codecs.lookup import codec_device, describe_codec, load_codec
from prep_assets.codecs.spec import Codec, CodecOptions, CodecSpec, CodecStream

__all__ = ["Codec", "CodecOptions", "CodecSpec", "CodecStream", "codec_device", "describe_codec", "load_codec"]
