"""Finds recordings to encode: first those whose text is listed, and last all that no other kind took."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from prep_assets.audio.names import is_audio, uid_of
from prep_assets.errors import CorruptError, abbreviate
from prep_assets.kinds.audio.kind import audio_schema
from prep_assets.kinds.audio.source import tar_members
from prep_assets.kinds.audio.survey import is_manifest, is_metadata, is_tar, tar_folder
from prep_assets.records.names import Names
from prep_assets.records.read import RecordReader
from prep_assets.records.schema import tidy_name
from prep_assets.records.sidecars import described_by
from prep_assets.scaffold.detectors.findings import Bundle, Guess, Skipped, leak, marked_records
from prep_assets.scaffold.detectors.names import (
    bundle_name,
    held_out_split,
    is_marked_held_out,
    split_named,
    table_stem,
    unwrapped,
)
from prep_assets.scaffold.detectors.speakers import find_trial_lists
from prep_assets.scaffold.detectors.tree import Tree, ancestors

_MOST_FILES, _FIRST_RECORDS, _MOST_RECORDS = 200, 20, 20_000


@dataclass
class FoundManifest:
    name: str
    root: str = ""
    """The folder that holds its recordings."""
    files: set[str] = field(default_factory=set)
    named: set[str] = field(default_factory=set)
    """Those of `files` that its records were seen to name. A folder's own table stands for the whole folder."""
    is_own: bool = False
    """Whether it is a folder's own table, as an audiofolder's and LJSpeech's are, which the kind reads unasked."""
    has_text: bool = False
    marks_held_out: bool = False
    is_cut_short: bool = False
    """Whether it has more records than were read."""

    @property
    def split(self) -> str | None:
        return split_named(posixpath.basename(self.name))


def find_listings(tree: Tree) -> Iterator[FoundManifest | Skipped]:
    recordings = list(filter(is_audio, tree.entries))
    if not recordings:
        return
    uids, everywhere = set(map(uid_of, recordings)), Names(recordings)
    tables = [name for name in tree.entries if table_stem(name) and not described_by(name, uids)]
    for name in sorted(tables, key=lambda name: (name.count("/"), name))[:_MOST_FILES]:
        folder = posixpath.dirname(name)
        own = list(filter(is_audio, tree.below(folder))) if is_metadata(name) else []
        listing = FoundManifest(name, folder, is_own=bool(own))
        try:
            _read(tree, listing, Names(own) if own else everywhere)
        except CorruptError as error:
            if listing.files:
                yield Skipped(name, str(error), is_fault=True)
            continue
        if listing.files and own:
            listing.named, listing.files = listing.files, set(own)
        elif listing.files:
            ends = (*listing.files, name) if listing.is_cut_short else listing.files
            listing.root = posixpath.commonpath(set(map(posixpath.dirname, ends)))
        if listing.files:
            yield listing


def _read(tree: Tree, listing: FoundManifest, recordings: Names) -> None:
    """Note what the records say. A file whose first records name no recording is not read further."""
    folder, reader = posixpath.dirname(listing.name), RecordReader(tree.spell(listing.name), audio_schema())
    with tree.at(listing.name).open() as file:
        for number, record in enumerate(islice(reader.read(file, lambda _: None), _MOST_RECORDS), 1):
            if number > _FIRST_RECORDS and not listing.files:
                break
            if record.path or listing.is_own:  # A bare id counts only in a folder's own table.
                path = tidy_name(record.uid)
                beside = posixpath.normpath(posixpath.join(folder, path))
                found = [beside] if is_audio(beside) and beside in tree.entries else recordings.matches(path)
                listing.files.update(found if len(set(map(uid_of, found))) == 1 else ())
            listing.has_text = listing.has_text or bool(record.fields.get("text"))
            listing.marks_held_out = listing.marks_held_out or is_marked_held_out(record.fields)
            listing.is_cut_short = number == _MOST_RECORDS


_CODEC = "kyutai/mimi"
_CODEC_GUESS = Guess(
    "codec",
    f"The recordings are to be encoded with {_CODEC}, a codec for speech, which the first build downloads (385 MB).",
)
_MEMBERS_READ, _TARS_READ = 20, 3
_MOST_BUNDLES = 20


def detect_transcribed(tree: Tree) -> Iterator[Bundle | Skipped]:
    """Find recordings whose text is listed. They are no corpus of speakers, unless there is a trial list."""
    listings = [each for each in find_listings(tree) if isinstance(each, FoundManifest) and each.has_text]
    if listings and not any(find_trial_lists(tree)):
        yield from _listed(tree, listings)


def detect(tree: Tree) -> Iterator[Bundle | Skipped]:
    found, used = list(find_listings(tree)), set[str]()
    yield from (each for each in found if isinstance(each, Skipped))
    listed = list(_listed(tree, [each for each in found if isinstance(each, FoundManifest)]))
    for each in listed:
        used.update(each.used if isinstance(each, Bundle) else ())
        yield each
    rest = tree.without(used)
    recordings = {*filter(is_audio, rest.entries), *_shards(rest)}
    recordings = {name for name in recordings if not _is_anothers(rest, name)}
    if recordings:
        taken = (name for name in tree.whole.entries if is_audio(name) and name not in recordings)
        shared = {folder for name in taken for folder in ancestors(name)}
        yield from _plain(rest, rest.without(rest.entries.keys() - recordings), "", shared)


def _is_anothers(tree: Tree, name: str) -> bool:
    """Say whether a file lies in another kind's corpus, as a spare track of a song or the source of tokens does."""
    return not tree.claimed_folders.isdisjoint(ancestors(name))


def _shards(tree: Tree) -> Iterator[str]:
    """Yield the tars of each folder whose first ones hold recordings, but none that has been unpacked beside it."""
    for folder in tree.folders:
        packed = [name for name in tree.files_in(folder) if is_tar(name) and not tree.whole.below(tar_folder(name))]
        if any(_holds_audio(tree, name) for name in packed[:_TARS_READ]):
            yield from packed


def _holds_audio(tree: Tree, name: str) -> bool:
    with suppress(CorruptError), tree.at(name).open() as file:
        return any(is_audio(member.name) for member, _ in islice(tar_members(file, name), _MEMBERS_READ))
    return False


def _listed(tree: Tree, listings: list[FoundManifest]) -> Iterator[Bundle | Skipped]:
    """Yield a bundle for each listing that repeats no other, and trains on nothing that is named as held out."""
    marks = {each.name: tree.held_out_by(each.name) or tree.held_out_by(each.root) for each in listings}
    taken = defaultdict[str | None, set[str]](set)
    for listing in sorted(listings, key=lambda each: (not each.split, not each.has_text, not each.is_own)):
        mark = marks[listing.name]
        rivals = [each.name for each in listings if marks[each.name] and not each.files.isdisjoint(listing.files)]
        held_out = sorted(filter(tree.held_out_by, set(map(posixpath.dirname, listing.files))))
        held_out += [] if listing.split == "train" else rivals  # Leaks between named splits are for `build` to report.
        in_split = taken[held_out_split(mark or "")]
        if any(_is_anothers(tree, name) for name in listing.files):
            continue
        is_alone = all(each is listing or each.files.isdisjoint(listing.files) for each in listings)
        if held_out and not mark and listing.is_own and is_alone:
            yield from _by_split(tree, listing)
        elif held_out and not mark:
            reason = f"it would train on {tree.spell(held_out[0])}, which is named as held out. Give each split its own"
            yield Skipped(listing.name, reason)
        elif not in_split.isdisjoint(listing.files):
            yield Skipped(listing.name, "another manifest lists its recordings")
        else:
            in_split.update(listing.files)
            yield _listed_bundle(tree, listing, mark)


def _by_split(tree: Tree, listing: FoundManifest) -> Iterator[Bundle | Skipped]:
    """Yield a bundle for each split's folder below one table, which is the manifest of those that it speaks of."""
    path = tree.spell(listing.name)
    for found in _plain(tree, tree.without(tree.entries.keys() - listing.files), listing.root, ()):
        if isinstance(found, Bundle) and (listing.is_cut_short or not listing.named.isdisjoint(found.used)):
            found.options["manifest"], found.used = path, [*found.used, listing.name]
            found.guesses.append(Guess("manifest", f"{path} is chosen, since it names these recordings."))
        yield found


def _listed_bundle(tree: Tree, listing: FoundManifest, held_out_by: str | None) -> Bundle:
    """Make a bundle, which accounts for every recording in its folder, listed or not."""
    read = (name for name in tree.below(listing.root) if is_audio(name) or (listing.is_own and is_manifest(name)))
    bundle, path = _bundle(tree, listing.root, [listing.name, *read]), tree.spell(listing.name)
    bundle.held_out_by = held_out_by
    if not listing.is_own:
        bundle.options["manifest"] = path
        bundle.guesses.append(Guess("manifest", f"{path} is chosen, since it names these recordings."))
        if listing.split and not split_named(bundle.name):
            bundle.name += f"_{listing.split}"
    if listing.marks_held_out and not held_out_by:
        bundle.guesses.append(marked_records("path" if listing.is_own else "manifest", path))
    return bundle


def _plain(tree: Tree, audio: Tree, folder: str, shared: Collection[str]) -> Iterator[Bundle | Skipped]:
    """Yield the highest folders that hold neither a split of their own nor, as the `shared` do, others' recordings."""
    files, children = audio.files_in(folder), audio.folders_in(folder)
    inner = (each for each in audio.folders if each.startswith(f"{folder}/" if folder else "") and each != folder)
    held_out = next((each for each in inner if held_out_split(posixpath.basename(each))), None)
    only_wraps = not folder and not files and len(children) == 1 and not children[0].isdigit()
    if not (held_out or only_wraps or folder in shared):
        yield _plain_bundle(tree, folder, audio.below(folder))
        return
    others = [child for child in children if not split_named(posixpath.basename(child))]
    left = [*files, *(others if len(others) > _MOST_BUNDLES else ())]
    if left:
        what = f"train on {tree.spell(held_out)}" if held_out else "take recordings that are used otherwise"
        reason = f"a bundle of these recordings would also {what}. Move them to a folder of their own"
        yield from (Skipped(name, reason) for name in left)
    for child in children:
        if child not in left:
            yield from _plain(tree, audio, child, shared)


def _plain_bundle(tree: Tree, folder: str, recordings: list[str]) -> Bundle:
    uids = set(map(uid_of, recordings))
    beside = [name for name in tree.below(folder) if described_by(name, uids) or is_manifest(name)]
    bundle = _bundle(tree, folder, [*recordings, *beside])
    bundle.held_out_by = tree.held_out_by(folder)
    names = [posixpath.basename(name) for name in recordings]
    has_training = any(split_named(name) == "train" for name in names)
    held_out = [name for name in names if (has_training or not is_audio(name)) and held_out_split(name)]
    if held_out and not bundle.held_out_by:
        bundle.guesses.append(leak("path", "Some files are named as held out", f"Move {abbreviate(held_out, 3)} away"))
    return bundle


def _bundle(tree: Tree, folder: str, used: list[str]) -> Bundle:
    options = {"kind": "audio", "path": tree.spell(folder), "codec": {"model": _CODEC}}
    name = bundle_name(unwrapped(tree.at(folder)) if folder else tree.root)
    return Bundle(folder, name, options, used, [_CODEC_GUESS], layout=_CODEC)
