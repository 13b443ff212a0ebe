"""Whatever else happens, a uid that was taken down is in no later release, and its takedown changes nothing else."""

import os
import shutil
import tempfile
from itertools import count
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from prep_assets.kinds import kind_named
from prep_assets.store import Store
from prep_assets_tests.support.maintenance import once_before_file, rows_of, skewed_clock
from prep_assets_tests.support.site import Site, track

NAMES = st.sampled_from(["ant", "bee", "cat", "dog"])
"""Each is both the uid of a track and a line of text."""
DATASETS = ("music", "lines")


def readings(name):
    return {name, kind_named("text").uid_for(name)}


class Takedowns(RuleBasedStateMachine):
    """Part 0 and the first file are left alone, so that there is always something to publish."""

    def __init__(self):
        super().__init__()
        self.scratch, self.fresh = tempfile.TemporaryDirectory(), count()
        self.site = site = Site(Path(self.scratch.name, "site")).tokens(parts=1, tracks=2)
        site.settings["bundles"]["mono"] = {"kind": "text", "path": "bundles/mono/*.txt"}
        site.settings["datasets"] = {"music": {"bundles": ["songs*"]}, "lines": {"bundles": ["mono*"]}}
        site.put("bundles/mono/0.txt", b"first\nsecond\n")
        self.land(1, {"ant": "ant", "bee": "bee", "cat": "ant"})
        site.build()
        self.gone = {dataset: set() for dataset in DATASETS}

    def numbers(self):
        return {dataset: Store(self.site.store).release_numbers(dataset)[-1] for dataset in DATASETS}

    def rows(self):
        return {dataset: rows_of(self.site, dataset=dataset) for dataset in DATASETS}

    def bundle_of(self, dataset):
        prefix = self.site.settings["datasets"][dataset]["bundles"][0].rstrip("*")
        return next(name for name in self.site.settings["bundles"] if name.startswith(prefix))

    def build_quietly(self):
        before = self.numbers()
        self.site.build("--allow-removed")
        assert self.numbers() == before

    @rule(part=st.integers(1, 2), sounds=st.dictionaries(NAMES, NAMES, min_size=1, max_size=3))
    def land(self, part, sounds):
        self.site.land(part, {name: track(sound) for name, sound in sounds.items()})
        self.site.put(f"bundles/mono/{part}.txt", "\n".join(sounds).encode())

    @rule(dataset=st.sampled_from(DATASETS))
    def rename(self, dataset):
        bundles, old = self.site.settings["bundles"], self.bundle_of(dataset)
        bundles[f"{old}-{next(self.fresh)}"] = bundles.pop(old)

    @rule(rows=st.sampled_from([None, 3, 4]), dedupe=st.sampled_from([[], ["content"]]))
    def curate(self, rows, dedupe):
        for options in self.site.settings["datasets"].values():
            options |= {"max_rows": rows, "dedupe": dedupe}

    @rule()
    def touch(self):
        self.site.build("--allow-removed")
        for file in self.site.folder.glob("bundles/**/*.*"):
            os.utime(file, (1e9 + next(self.fresh),) * 2)
        self.site.build("--allow-removed")

    @rule()
    def copy(self):
        self.site.build("--allow-removed")
        copy = Site(Path(self.scratch.name, f"copy-{next(self.fresh)}"))
        shutil.copytree(self.site.folder, copy.folder, copy_function=shutil.copy, dirs_exist_ok=True)
        copy.settings, copy.records, self.site = self.site.settings, self.site.records, copy
        self.site.build("--allow-removed")

    @rule(name=NAMES, only=st.sampled_from([None, *DATASETS]), purge=st.booleans(), settled=st.booleans())
    def take_down(self, name, only, purge, settled):
        if settled:
            self.site.build("--allow-removed")
        before = self.rows()
        scope = ["--bundle", self.bundle_of(only)] if only else []
        flags = ["--future", "--json", "-j", 1, *scope, *["--purge", "--yes"] * purge]
        receipt = self.site.run("takedown", name, *flags).json
        self.note(name, only)
        for dataset, rows in self.rows().items():
            left = [row for row in before[dataset] if row[1] not in self.gone[dataset]]
            assert [row for row in left if row in rows or row[1] not in receipt["copies"]] == rows
        if settled:
            self.build_quietly()

    @rule(name=NAMES, at=st.sampled_from([("open", ".npz"), ("write", ".contents.json")]), stalls=st.booleans())
    def take_down_during_a_build(self, name, at, stalls):
        """Either the build stalls until its lease lapses, or only the takedown's clock says that it has."""
        self.end_rollback("music")
        self.land(2, {name: name, f"new-{next(self.fresh)}": "dog"})
        later = skewed_clock(360)

        def take_down():
            later.__enter__()
            self.site.run("takedown", name, "--future", "-j", 1, "--wait", 0)
            self.note(name)
            if not stalls:
                later.__exit__(None, None, None)

        with once_before_file(*at, take_down):
            self.site.run("build", "--allow-removed", "-j", 1, code=1)
        if stalls:
            later.__exit__(None, None, None)

    def note(self, name, only=None):
        for dataset in [only] if only else DATASETS:
            self.gone[dataset] |= readings(name)

    @rule(dataset=st.sampled_from(DATASETS), back=st.integers(1, 3))
    def roll_back(self, dataset, back):
        self.site.build("--allow-removed")
        number = max(1, self.numbers()[dataset] - back)
        if not Store(self.site.store).tombstone(dataset, number):
            self.site.run("rollback", dataset, number)
            self.build_quietly()

    @rule(dataset=st.sampled_from(DATASETS))
    def end_rollback(self, dataset):
        self.site.run("rollback", dataset, "--end")

    @rule()
    def collect(self):
        self.site.run("gc", "--keep", 2, "--yes")

    @rule()
    def build(self):
        self.site.build("--allow-removed")

    @invariant()
    def the_newest_releases_hold_nothing_that_was_taken_down(self):
        for dataset, rows in self.rows().items():
            assert self.gone[dataset].isdisjoint(row[1] for row in rows)

    def teardown(self):
        with self.scratch:
            self.site.build("--allow-removed")
            self.the_newest_releases_hold_nothing_that_was_taken_down()
            self.site.run("verify", "--deep")


TestTakedowns = Takedowns.TestCase
TestTakedowns.settings = settings(max_examples=10, stateful_step_count=10)
