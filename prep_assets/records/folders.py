"""What the folders of a corpus say of the files in them: their split and their speaker. No I/O."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from prep_assets.inputs.languages import language_code
from prep_assets.records.kaldi import WAV_SCP
from prep_assets.records.splits import REJECTED, TRAIN, is_other, is_wrapper, split_named, splits_among, strictest

_NO_SPEAKER = r"cd|dis[ck]|vol|part|fold|shard|batch|bucket|chunk|day|session|vox|chapter|book|ep|season|take"
SPEAKER_ID = re.compile(rf"(?!{_NO_SPEAKER})[a-z_-]{{0,12}}\d+", re.IGNORECASE)
_COUNTER = re.compile(rf"({_NO_SPEAKER})[a-z]*[-_ ]?\d+.*|0\d*|\d|(19|20)\d\d-\d\d.*", re.IGNORECASE)
_GROUPS = frozenset({"female", "male", "mix", "by_book", "recordings", "data", "speakers", "accepted", "old", "new"})
_NUMBERED_SPLIT = re.compile(r"(?:^|/)(?:train|test|dev|val|valid|eval)[-_]?\d[^/]*$", re.IGNORECASE)


def folders_above(name: str) -> Iterator[str]:
    """Yield each folder that holds a file, from the nearest to the corpus's own, which is the empty string."""
    while name:
        name = name.rpartition("/")[0]
        yield name


class Folders:
    """Made from the paths of a corpus's files, below its own folder. That folder's name says nothing."""

    def __init__(self, files: Iterable[str]) -> None:
        self._files = defaultdict[str, list[str]](list)
        for name in files:
            self._files[name.rpartition("/")[0]].append(name)
        self._children = defaultdict[str, list[str]](list)
        for folder in {above for each in self._files for above in (each, *folders_above(each)) if above}:
            parent, _, name = folder.rpartition("/")
            self._children[parent].append(name)
        self._splits = {parent: splits_among(names) for parent, names in self._children.items()}
        self.split_of_folder = cache(self._split_of_folder)
        self._has_split_tables = cache(self._any_is_split_or_validated)
        self._has_training_files = cache(self._any_is_for_training)

    def split_of_table(self, path: str) -> str | None:
        """Return the split of a table or an archive. Any word of its name may say it, and so may its folders."""
        folder, _, name = path.rpartition("/")
        own = split_named(posixpath.basename(folder) if name == WAV_SCP else name)  # That folder is a table.
        if own is None and is_other(name) and self._has_split_tables(folder):
            own = REJECTED
        return strictest([own, self.split_of_folder(folder)])

    def split_of_recording(self, path: str) -> str | None:
        """Return the split of its folders, or that of a name such as `test_07.wav` beside a `train_01.wav`."""
        folder, _, name = path.rpartition("/")
        if _NUMBERED_SPLIT.search(name) and self._has_training_files(folder):
            return strictest([split_named(name), self.split_of_folder(folder)])
        return self.split_of_folder(folder)

    def speaker_of(self, folder: str) -> str | None:
        """Return the first folder below the splits and wrappers, as `19` is in `train-clean-100/19/198`.

        It must look like an id, start the names of its files, lie in a split, or be one of several.
        If no folder lies below the wrappers, as in `anna/wavs`, the one above them counts.
        """
        steps = folder.split("/") if folder else []
        splits = [self._splits["/".join(steps[:place])].get(step) for place, step in enumerate(steps)]
        is_named = [
            not (split or is_wrapper(step) or step.lower() in _GROUPS)
            for step, split in zip(steps, splits, strict=True)
        ]
        if not any(is_named):
            return None
        place = max(number for number, named in enumerate(is_named) if named)
        while place and is_named[place - 1]:
            place -= 1
        # Above the speakers may lie a folder that only holds them.
        while is_named[place + 1 : place + 2] == [True] and not self._is_speaker(steps, place, folder):
            place += 1
        return steps[place] if self._is_speaker(steps, place, folder) else None

    def _is_speaker(self, steps: list[str], place: int, folder: str) -> bool:
        name, parent = steps[place], "/".join(steps[:place])
        if posixpath.basename(self._files[folder][0]).startswith((f"{name}-", f"{name}_")):
            return True
        if _COUNTER.fullmatch(name) or (len(name) == 2 and not name.istitle() and language_code(name)):
            return False
        above = posixpath.basename(parent)
        is_in_group = re.fullmatch(r"(?i)dr[1-8]|female|male|speakers", above) or split_named(above)
        return bool(is_in_group or SPEAKER_ID.fullmatch(name)) or len(self._children[parent]) > 1

    def _split_of_folder(self, folder: str) -> str | None:
        if not folder:
            return None
        parent, _, name = folder.rpartition("/")
        return strictest([self._splits.get(parent, {}).get(name), self.split_of_folder(parent)])

    def _any_is_for_training(self, folder: str) -> bool:
        numbered = filter(_NUMBERED_SPLIT.search, self._files[folder])
        return any(split_named(posixpath.basename(name)) == TRAIN for name in numbered)

    def _any_is_split_or_validated(self, folder: str) -> bool:
        return any(split_named(name) or "validated" in name for name in map(posixpath.basename, self._files[folder]))
