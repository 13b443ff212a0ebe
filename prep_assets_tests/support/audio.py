"""Sound files of any format, as bytes."""

import io

import av
import numpy as np
import soundfile


def noise(name, samples, channels=1):
    """Seeded 16-bit samples of shape (samples, channels)."""
    return np.random.default_rng(list(name.encode())).integers(-8000, 8000, (samples, channels), dtype=np.int16)


def sound(samples, rate, format="WAV", subtype=None):
    file = io.BytesIO()
    if format != "M4A":
        # libsndfile garbles stereo MP3 that it is given as integers.
        soundfile.write(file, samples / 2**15 if format == "MP3" else samples, rate, subtype, format=format)
        return file.getvalue()
    layout = ("mono", "stereo")[samples.shape[1] - 1]
    with av.open(file, "w", "ipod") as container:
        stream = container.add_stream("aac", rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "s16", layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()
