"""A release's data card: one HTML file that needs no network and runs no script."""

import base64
import json
from importlib.resources import files
from typing import Any

import jinja2

from prep_assets.backends import Location
from prep_assets.codecs.lookup import Playback
from prep_assets.config.ranges import describe
from prep_assets.errors import PrepError, printable
from prep_assets.kinds import kind_named
from prep_assets.kinds.reading import Picture, Rows, SilentError
from prep_assets.maintenance.charts import count_rows, rows_by_bundle, score_charts
from prep_assets.maintenance.listen import to_pcm16, wav_file
from prep_assets.maintenance.lookup import open_rows
from prep_assets.release.index import stored_leaks
from prep_assets.release.stretches import StretchNames
from prep_assets.store import Store, paths
from prep_assets.store.format import Contents, Release
from prep_assets.store.taken_down import taken_down_rows

_MARK = b'<meta name="generator" content="prep-assets">'
_SAMPLES = 6
_MAX_CHARACTERS = 600
_SOUND_S = 10


def publish_report(store: Store, release: Release, playback: Playback | None = None) -> Location:
    """Store the release's card, and say where."""
    location = store.root / paths.dataset(release.dataset).report(release.number)
    location.write(render_report(store, release, playback))
    return location


def write_report(store: Store, release: Release, location: Location, playback: Playback | None = None) -> Location:
    """Write the release's card to a file of the user's choice, which may replace only another card."""
    if location.stat() and _MARK not in next(location.chunks(1024), b""):
        raise PrepError(f"{location} exists, and is not a data card. Move it, or choose another name.")
    location.write(render_report(store, release, playback))
    return location


def render_report(store: Store, release: Release, playback: Playback | None = None) -> bytes:
    """Render the card. With a `playback` it plays its samples, or says why it cannot."""
    contents = store.contents(release)
    player = _Player(contents, playback)
    charts, durations = count_rows(store, contents, keeps_speaker=_keeps_speaker(release))
    charts |= score_charts(store, contents)
    stretches = StretchNames(store, contents)
    leaks = map(stretches.added_to, stored_leaks(store, contents))
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"count": "{:,}".format, "hours": _hours, "shown": _shown, "parts": describe}
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8")).render(
        release=release,
        contents=contents,
        unit=kind_named(contents.kind).unit,
        charts={title: bars for title, bars in charts.items() if bars},
        durations=durations,
        rows_by_bundle=rows_by_bundle(store, contents),
        leaks=list(dict.fromkeys((row.get("stretch", row["uid"]), row["split"], row["detail"]) for row in leaks)),
        samples=_samples(store, release, contents, player, stretches),
        why_silent=player.why_silent,
        sound_s=_SOUND_S,
    )
    return printable(page).encode()


def _keeps_speaker(release: Release) -> bool:
    """Say whether a bundle of `tokens` keeps `speaker` in its metadata, where the index has no column for it."""
    bundles = release.settings["bundles"].values()
    return any(each["kind"] == "tokens" and "speaker" in each.get("keep_fields", ()) for each in bundles)


class _Player:
    """Gives the start of rows as WAV files, until the first that cannot be played."""

    def __init__(self, contents: Contents, playback: Playback | None) -> None:
        self._contents, self._playback, self.why_silent = contents, playback, ""
        if not playback and "codec" in contents.layout:
            self.why_silent = "A build loads no codec for its card. Write it again with `prep-assets report`."

    def wav(self, rows: Rows, row: int) -> bytes | None:
        if not self._playback:
            return None
        try:
            reader = kind_named(self._contents.kind).reader(self._contents.layout)
            sound = reader.audio(rows, row, self._playback, _SOUND_S)
        except PrepError as error:
            self._playback, self.why_silent = None, "" if isinstance(error, SilentError) else str(error)
            return None
        return wav_file([to_pcm16(sound.samples)], sound.rate, sound.channels)


def _samples(
    store: Store, release: Release, contents: Contents, player: _Player, stretches: StretchNames
) -> list[dict[str, Any]]:
    """Return a few rows from each split, evenly spaced, less any that have been taken down."""
    taken_down = taken_down_rows(store, release, contents)
    kind, samples = kind_named(contents.kind), []
    for name, split in contents.splits.items():
        count = min(split.rows, max(1, _SAMPLES // len(contents.splits)))
        for row, piece, place in open_rows(store, contents, name, (split.rows * n // count for n in range(count))):
            shard, uid, segment = (piece.cell(column, place) for column in ("shard", "uid", "segment"))
            if piece.cell("row", place) in taken_down.get(shard, ()):
                continue
            preview = kind.preview(contents.layout, piece, place)
            samples.append(
                {
                    "split": name,
                    "row": row,
                    "name": stretches.of(contents.shards[shard], uid, segment) or uid,
                    "meta": piece.meta(place),
                    "picture": preview if isinstance(preview, Picture) else None,
                    "text": preview if isinstance(preview, str) else None,
                    "sound": player.wav(piece, place),
                }
            )
    return samples


def _hours(hours: float) -> str:
    return f"{hours:,.2f}" if hours >= 0.1 or not hours else f"{hours:.4f}"


def _shown(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_CHARACTERS else text[:_MAX_CHARACTERS] + "…"
