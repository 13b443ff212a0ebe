"""Whatever is done to the sources and the store, in any order, building again gives what a clean build does."""

import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from prep_assets.store import Store
from prep_assets_tests.support.maintenance import clean_build, result_of
from prep_assets_tests.support.site import Site, track

PARTS = st.integers(1, 3)
UIDS = st.sampled_from("abcde")
FIELDS = st.fixed_dictionaries(
    {},
    optional={
        "text": st.sampled_from(["la la", "line\u2028break", None]),
        "tags": st.lists(st.sampled_from(["rock", "jazz"]), unique=True),
        "text_segments": st.sampled_from([None, [], [{"start_s": 0.5, "end_s": 3, "text": "verse"}]]),
        "views": st.integers(0, 2),
    },
)


class Edits(RuleBasedStateMachine):
    """Part 0 is left alone, so that there is always something to publish."""

    def __init__(self):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.site = Site(Path(self.scratch.name, "site")).tokens(parts=1, tracks=2)
        self.site.land(1, {"a": track("a"), "b": track("b", 400)})
        self.site.build()

    def files_of(self, part):
        return list(self.site.folder.glob(f"bundles/**/part_{part}.*"))

    @rule(part=PARTS, lengths=st.dictionaries(UIDS, st.sampled_from([10, 100, 700]), min_size=1, max_size=3))
    def land(self, part, lengths):
        self.site.land(part, {uid: track(uid, frames) for uid, frames in lengths.items()})

    @rule(part=PARTS)
    def remove(self, part):
        for file in self.files_of(part):
            file.unlink()

    @rule(part=PARTS)
    def touch(self, part):
        for file in self.files_of(part):
            file.touch()

    @rule(uid=UIDS, fields=FIELDS)
    def describe(self, uid, fields):
        self.site.describe({uid: fields})

    @rule(uid=UIDS)
    def unlist(self, uid):
        self.site.records["songs"].pop(uid, None)
        self.site.describe({})

    @rule(offset=st.booleans(), keep=st.sampled_from([[], ["views"]]), seed=st.integers(0, 1))
    def set_options(self, offset, keep, seed):
        self.site.settings["seed"] = seed
        self.site.settings["bundles"]["songs"] |= {"random_offset": offset, "keep_fields": keep}

    @rule(where=st.sampled_from([{}, {"duration": {"min": 4}}]), rows=st.sampled_from([None, 3]))
    def curate(self, where, rows):
        self.site.settings["datasets"]["music"] |= {"where": where, "max_rows": rows}

    @rule(uid=UIDS, purge=st.booleans())
    def take_down(self, uid, purge):
        self.site.run("takedown", uid, "--future", "-j", 1, *["--purge", "--yes"] * purge)

    @rule()
    def collect(self):
        self.site.run("gc", "--keep", 1, "--yes")

    @rule()
    def lose_a_shard(self):
        self.build()
        self.site.run("gc", "--keep", 1, "--yes")
        min(self.site.folder.glob("store/**/*.npy")).unlink()
        self.build()

    @rule()
    def build(self):
        self.site.build("--allow-removed")
        store = Store(self.site.store)
        if store.release("music").action == "takedown":  # Builds keep it until an input changes.
            self.site.land(4, {"extra": track("extra", 100 + store.release("music").number)})
            self.site.build("--allow-removed")
        assert result_of(self.site) == result_of(clean_build(self.site, Path(self.scratch.name, "clean")))

    def teardown(self):
        with self.scratch:
            self.build()
            assert self.site.build()["built"] == 0
            self.site.run("verify", "--deep")


TestEdits = Edits.TestCase
TestEdits.settings = settings(max_examples=20, stateful_step_count=12)
