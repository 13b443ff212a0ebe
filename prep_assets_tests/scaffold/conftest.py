from pathlib import Path

import pytest
import yaml

from prep_assets import open_dataset
from prep_assets_tests.support.audio import noise, sound
from prep_assets_tests.support.site import run


class NewProject:
    """The current folder, where files are put below `data` and `init` writes the settings."""

    def put(self, name, content):
        path = Path("data", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    def speak(self, *names, format="WAV"):
        """Write recordings that fill one chunk of the `speakers` kind."""
        for name in names:
            self.put(name, sound(noise(name, 25_600), 8000, format))

    def init(self, path="data"):
        """Run `init`, and keep what it printed, by heading, and what it wrote."""
        result = run("init", path)
        print(result.err + result.out)
        self.warnings, self.text = result.err, Path("prep.yaml").read_text()
        said, _, self.unused = result.out.partition("Seen and not used:\n")
        self.guesses = said.partition("Guessed, so check these:\n")[2]
        settings = yaml.safe_load(self.text)
        self.bundles, self.datasets = settings.get("bundles", {}), settings.get("datasets", {})
        self.comments = " ".join(line.strip("# ") for line in self.text.splitlines() if line.strip().startswith("#"))
        for guess in self.guesses.splitlines():
            assert guess.partition("`: ")[2] in self.comments
        return self

    def fill_in_rate(self):
        Path("prep.yaml").write_text(self.text.replace("# rate_hz:", "rate_hz: 25"))
        return self

    def build(self, read=lambda dataset, row: dataset.meta(row)["id"]):
        """Build, and return the set of what `read` gives for the rows of each `dataset/split`."""
        found = {}
        for name, report in run("build", "--json", "-j", 1).json["datasets"].items():
            for split in report["splits"]:
                dataset = open_dataset("store", name, split)
                found[f"{name}/{split}"] = {read(dataset, row) for row in range(len(dataset))}
        return found


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return NewProject()
