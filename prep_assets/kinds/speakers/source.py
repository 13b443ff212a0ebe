"""The options of a `speakers` bundle, and its listing: each speaker is a part."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from prep_assets.audio.names import is_audio, is_hidden, list_missing, preference
from prep_assets.backends import Entry, Location, Locator
from prep_assets.errors import MissingError, abbreviate, printable
from prep_assets.kinds.base import Part, Survey
from prep_assets.kinds.speakers.options import SpeakersOptions
from prep_assets.kinds.speakers.trials import (
    LAYOUT,
    Trials,
    is_laid_out,
    read_trials,
    resolve_trials,
    speaker_of,
    uid_of,
)

_SPLIT = re.compile(r"(train(ing)?|dev|val(id(ation)?)?|test|eval)(?P<more>[-_.].*)?", re.IGNORECASE)
"""With `more`, it may be a speaker's name, such as `val_kilmer`."""


@dataclass(frozen=True, kw_only=True)
class SpeakersSurvey(Survey):
    trials: Trials


def files_of(part: Part) -> list[tuple[int, Entry]]:
    """Return a part's files as (root number, entry). Of those that share an id, the one to use comes first."""
    files = [(int(name.partition("/")[0]), entry) for name, entry in part.inputs.items()]
    return sorted(files, key=lambda file: (uid_of(file[1].name), file[0], preference(file[1].name)))


def survey_corpus(options: SpeakersOptions, locate: Locator) -> SpeakersSurvey:
    """List the corpus. A part's `info` is the paths that the trial list names and its speaker lacks."""
    inputs, warnings = defaultdict[str, dict[str, Entry]](dict), list[str]()
    for number, root in enumerate(options.roots):
        entries = [entry for entry in locate(root).files(recursive=True) if not is_hidden(entry.name)]
        if number and not entries:
            warnings.append(f"{root} is empty or does not exist, so it was skipped. Check `extra_paths`.")
            continue
        for entry in _utterances(root, locate(root), entries, warnings):
            inputs[speaker_of(entry.name)][f"{number}/{entry.name}"] = entry

    trials, index_inputs, missing = Trials(), {}, defaultdict[str, list[str]](list)
    if options.trials:
        place = locate(options.trials)
        if (listed := place.stat()) is None:
            raise MissingError(f"{place} does not exist. Check the `trials` option.")
        trials, index_inputs = read_trials(place.read(listed.version), options.trials), {options.trials: listed}
        trials = resolve_trials(trials, (e.name for own in inputs.values() for e in own.values()), options.trials)
        if trials.enrolled_speakers:
            warnings.append(
                f"{options.trials} enrols speakers and not utterances: {abbreviate(trials.enrolled_speakers)}. "
                "They are held out, and have no rows in `enroll`."
            )
        present = {uid_of(entry.name) for speaker in trials.speakers for entry in inputs[speaker].values()}
        if absent := [path for path in trials.paths if uid_of(path) not in present]:
            warnings.append(
                f"{options.trials} names {trials}. {len(absent):,} of these {len(trials.paths):,} files are missing "
                f"from {options.path}, so they are dropped:{list_missing(absent, trials.paths, speaker_of)}"
            )
        for path in absent:
            missing[speaker_of(path)].append(path)
    parts = [Part(speaker, files, info=missing[speaker]) for speaker, files in inputs.items()]
    return SpeakersSurvey(parts, {}, index_inputs, warnings, trials=trials)


def _utterances(written: str, root: Location, entries: list[Entry], warnings: list[str]) -> list[Entry]:
    found, left_out = [], defaultdict(list)
    depths = Counter((speaker_of(entry.name), entry.name.count("/")) for entry in entries if is_audio(entry.name))
    for entry in entries:
        if not is_audio(entry.name):
            left_out["are not named as audio"].append(printable(entry.name))
        elif not is_laid_out(entry.name):
            left_out[f"are not laid out as {LAYOUT}"].append(printable(entry.name))
        elif entry.name.count("/") == 1 and depths[speaker_of(entry.name), 2] > depths[speaker_of(entry.name), 1]:
            left_out["are in no video's folder, unlike most of their speaker's"].append(printable(entry.name))
        elif not entry.name.isprintable():
            left_out["have names that are not printable UTF-8"].append(ascii(entry.name))
        else:
            found.append(entry)
    deeper = sum(count for (_, depth), count in depths.items() if depth > 2)
    if not found or (deeper > len(found) and not any(depth == 2 for _, depth in depths)):
        raise MissingError(f"{root} is no corpus of speakers: expected {LAYOUT}. {_hint(root, entries)}")
    speakers = sorted({speaker_of(entry.name) for entry in found})
    warnings += _refuse_splits(written, root, speakers)
    warnings += [
        f"{len(names):,} files in {written} {why}, so they are left out: {abbreviate(names)}"
        for why, names in left_out.items()
    ]
    return found


def _refuse_splits(written: str, root: Location, speakers: list[str]) -> list[str]:
    """Refuse a split's folder, whose voices would be trained on as one speaker. Warn of any that may be one."""
    matches = list(filter(None, map(_SPLIT.fullmatch, speakers)))
    splits = abbreviate([match[0] for match in matches])
    remedy = "Give one split's folder as `path`, and any other that is for training in `extra_paths`."
    if len(matches) == len(speakers) or not all(match["more"] for match in matches):
        raise MissingError(
            f"These folders in {root} are splits and not speakers: {splits}. {remedy} If one is a speaker's, rename it."
        )
    return [f"{written} has speakers that are named like splits: {splits}. {remedy}"] if matches else []


def _hint(root: Location, entries: list[Entry]) -> str:
    audio = [entry.name for entry in entries if is_audio(entry.name)]
    if deeper := Counter(name.rsplit("/", 3)[0] for name in audio if name.count("/") > 2):
        return f"Did you mean {root / deeper.most_common(1)[0][0]}?"
    names = audio or [entry.name for entry in entries]
    contents = f"It holds {abbreviate(names, 3)}" if names else "It is empty, or does not exist"
    return f"{contents}. Give the folder that holds the speakers' folders."
