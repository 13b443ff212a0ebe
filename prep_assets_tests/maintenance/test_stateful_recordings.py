"""However recordings are renamed, copied and cut, no release serves what was taken down, and no other row is lost."""

import tempfile
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from prep_assets_tests.support.maintenance import holding
from prep_assets_tests.support.recordings import clip, talks
from prep_assets_tests.support.site import Site, jsonl

pytestmark = pytest.mark.filterwarnings("ignore:Release .* were taken down")

CUTS = [((0, 2), (2, 4), (4, 6)), ((0, 4), (4, 6)), ((1, 3), (3, 6))]
SPEAKERS = ("anna", "ben", "cleo")
PICK = st.integers(0, 5)
"""Chooses among the files that there are."""


def speaker(sound, start):
    return SPEAKERS[(sound + start // 2) % 3] if sound else "host"


def words(sound, start, end):
    return f"<sound {sound} from {start} to {end}>"


def overlaps(row, times):
    sound, start, end = row
    return any(sound == other and start < until and since < end for other, since, until in times)


class Recordings(RuleBasedStateMachine):
    """A row is (sound, start, end). The file `stays` is left alone, so that there is always something to publish."""

    def __init__(self):
        super().__init__()
        self.scratch, self.fresh = tempfile.TemporaryDirectory(), count(1)
        self.site = talks(Site(Path(self.scratch.name)), {"stays.wav": clip("0", 6)}, task="speech")
        self.files = {"stays": (0, CUTS[0])}
        """Each name with its sound and its cut."""
        self.gone, self.withdrawn, self.purged = set(), set(), set()
        self.land(CUTS[0])
        self.land(CUTS[1])

    def pick(self, number):
        names = [name for name in self.files if name != "stays"]
        return names[number % len(names)]

    def rows(self):
        return [(name, (sound, *times)) for name, (sound, cut) in self.files.items() for times in cut]

    def served(self, release=None):
        rows = self.site.open(release=release)
        return sorted((rows.meta(row)["id"], rows.meta(row)["text"]) for row in range(len(rows)))

    def write(self, name, sound, cut):
        self.files[name] = sound, cut
        self.site.put(f"rec/{name}.wav", clip(str(sound), 6))

    @rule(cut=st.sampled_from(CUTS))
    def land(self, cut):
        sound = next(self.fresh)
        self.write(f"new{sound}", sound, cut)

    @rule(number=PICK, moves=st.booleans())
    def copy_or_rename(self, number, moves):
        name = self.pick(number)
        self.write(f"folder{next(self.fresh)}/copy", *self.files[name])
        if moves:
            del self.files[name]
            (self.site.root / f"rec/{name}.wav").delete()

    @rule(number=PICK, cut=st.sampled_from(CUTS))
    def cut_again(self, number, cut):
        name = self.pick(number)
        self.files[name] = self.files[name][0], cut

    @rule()
    def build(self):
        lines = [
            {"path": f"{name}.wav", "offset": start, "duration": end - start}
            | {"speaker": speaker(sound, start), "text": words(sound, start, end)}
            for name, (sound, start, end) in self.rows()
        ]
        self.site.put("rec/manifest.jsonl", jsonl(lines))
        self.site.build("--allow-removed")
        served = self.served()
        of_withdrawn = {
            (sound, start, end)
            for sound, _ in self.files.values()
            for cut in CUTS
            for start, end in cut
            if speaker(sound, start) in self.withdrawn
        }
        for name, row in self.rows():
            if overlaps(row, self.gone) or speaker(*row[:2]) in self.withdrawn:
                assert (name, words(*row)) not in served
            elif not overlaps(row, of_withdrawn):  # An earlier cut may have had such a row, which went by content.
                assert (name, words(*row)) in served
        assert holding(self.site, [words(*row).encode() for row in self.purged]) == []

    def take_down(self, times, purge, *arguments):
        self.site.run("takedown", *arguments, "--future", "-j", 1, *["--purge", "--yes"] * purge)
        self.gone |= times
        rows = {(sound, *each) for sound, _, _ in times for cut in CUTS for each in cut}
        went = {row for row in rows if overlaps(row, times)}
        self.purged |= went if purge else set()
        for release in self.site.run("releases", "--json").json["releases"]:
            if release["state"] == "kept":
                assert {text for _, text in self.served(release["release"])}.isdisjoint(words(*row) for row in went)

    @rule(number=PICK, times=st.sampled_from([None, (0, 2), (2.5, 2.8), (3, 5)]), purge=st.booleans())
    def take_down_a_name(self, number, times, purge):
        self.build()
        name = self.pick(number)
        fragment = "#t={},{}".format(*times) if times else ""
        self.take_down({(self.files[name][0], *(times or (0, 6)))}, purge, name + fragment)

    @rule(who=st.sampled_from(SPEAKERS), purge=st.booleans())
    def take_down_a_speaker(self, who, purge):
        self.build()
        served = self.served()
        hers = {row for name, row in self.rows() if speaker(*row[:2]) == who and (name, words(*row)) in served}
        self.withdrawn.add(who)
        self.take_down(hers, purge, "--where", f"speaker={who}")

    @rule()
    def collect(self):
        self.build()
        self.site.run("gc", "--keep", 2, "--yes")

    def teardown(self):
        with self.scratch:
            self.build()
            assert self.site.build()["built"] == 0
            self.site.run("verify", "--deep")


TestRecordings = Recordings.TestCase
TestRecordings.settings = settings(max_examples=8, stateful_step_count=8)
