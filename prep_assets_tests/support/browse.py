"""The page of `prep-assets browse`, served for a test and asked over HTTP, and a small corpus to look at."""

import io
import json
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import soundfile

from prep_assets.browse.server import listen_at, serve
from prep_assets.config.project import Project
from prep_assets_tests.support.recordings import talks
from prep_assets_tests.support.site import jsonl

TURNS = [
    ("ep1", 0.4, "anna", "Good morning, and welcome.", 4.5),
    ("ep1", 3.2, "ben", "Is it raining?", 3.5),
    ("ep1", 6.0, "anna", "The kestrel is over the MEADOW.", 1.5),
    ("ep2", 0.4, "ben", "Noon at the Café.", 2.5),
    ("ep2", 3.2, "cleo", "The meadow is wet.", 4.0),
]


def episodes(site, turns=TURNS, **dataset):
    """Two recordings in stretches of 2 s, of which the dataset `music` drops the kestrel for its `mos`."""
    if "talks" not in site.settings["bundles"]:
        options = {"manifest": site.path("m.jsonl"), "task": "speech", "keep_fields": ["mos"], "parts": 1}
        talks(site, {"ep1.wav": 9, "ep2.wav": 6}, **options)
    keys = ("audio_filepath", "offset", "speaker", "text", "mos")
    site.put("m.jsonl", jsonl(dict(zip(keys, turn, strict=True)) | {"duration": 2, "lang": "en"} for turn in turns))
    site.settings["datasets"]["music"] |= {"where": {"mos": {"min": 2}}} | dataset
    site.build()
    return site


class Client:
    def __init__(self, url):
        self.url = url

    def get(self, path, method="GET", **headers):
        with closing(HTTPConnection(urlsplit(self.url).netloc)) as connection:
            connection.request(method, path, headers=headers)
            reply = connection.getresponse()
            return reply.status, reply.read(), reply.headers

    def raw(self, question, **parameters):
        """The status and the body of an answer about `music`, once its release has been read."""
        spelled = {name: json.dumps(value) if isinstance(value, dict) else value for name, value in parameters.items()}
        while True:
            status, body, _ = self.get(f"/api/{question}?{urlencode({'dataset': 'music', **spelled})}")
            if status != 202:
                return status, body

    def ask(self, question, **parameters):
        status, body = self.raw(question, **parameters)
        assert status == 200, body
        return soundfile.read(io.BytesIO(body), dtype="float32")[0] if question == "sound" else json.loads(body)

    def error(self, question, expected, **parameters):
        status, body = self.raw(question, **parameters)
        assert status == expected, body[:200]
        return json.loads(body)["error"]

    def names(self, question="rows", **parameters):
        return [item["name"] for item in self.ask(question, **parameters)["items"]]

    def item(self, name, question="rows", **parameters):
        return next(item for item in self.ask(question, **parameters)["items"] if item["name"] == name)


@contextmanager
def browsing(site, project=None, codec=None):
    site.save()
    with serve(lambda: project or Project.load(site.config), listen_at(0), codec) as url:
        yield Client(url)
