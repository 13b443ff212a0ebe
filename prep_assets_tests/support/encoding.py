"""An `audio` bundle of short noises, and a codec that logs what it is asked to do."""

import os
import signal
from pathlib import Path

from prep_assets.codecs.demo import DemoCodec
from prep_assets_tests.support.audio import noise, sound

RATE = DemoCodec.sample_rate


class LoggingCodec(DemoCodec):
    """Appends to the file `$CODEC_LOG`. With `$CODEC_KILL`, it kills its process after that many recordings."""

    def encode(self, samples):
        log = Path(os.environ["CODEC_LOG"])
        if str(len(log.read_text().splitlines())) == os.environ.get("CODEC_KILL"):
            os.kill(os.getpid(), signal.SIGKILL)
        with log.open("a") as file:
            file.write(f"{os.getpid()}\n")
        return super().encode(samples)


def wav(name, seconds=2.0):
    return sound(noise(name, int(seconds * RATE)), RATE)


def talks(site, uids="abc", model="prep_assets.codecs.demo:DemoCodec", **options):
    """Give `site` the bundle `talks`, by default of one part, and the dataset `music`."""
    for uid in uids:
        site.put(f"talks/{uid}.wav", wav(uid))
    bundle = {"kind": "audio", "path": site.path("talks"), "codec": {"model": model}, "parts": 1}
    site.settings["bundles"]["talks"] = bundle | options
    site.settings["datasets"]["music"] = {"splits": {"tr": [{"bundle": "talks"}]}}
    return site


def results(site, step=None):
    """What the store holds of every step, or with "codec" only the tokens."""
    folder = site.store / "encoded"
    files = [folder / entry.name for entry in folder.files(recursive=True)]
    return [file for file in files if step is None or b"source_seconds" not in file.read()]
