"""`browse` and `rows`: looking through a release, in a web page or in the terminal."""

import json
import time
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Annotated

import typer

from prep_assets.cli.app import (
    CodecOption,
    ConfigOption,
    DatasetArgument,
    ReleaseOption,
    StoreOption,
    codec_argument,
    command,
    load_for_reading,
)
from prep_assets.cli.help import Topic
from prep_assets.cli.output import say, say_fields, show_progress, warn

DEFAULT_PORT = 3100


@command(Topic.INSPECT, "prep-assets browse", "prep-assets browse --store s3://bucket/store --port 8080")
def browse(
    port: Annotated[
        int | None,
        typer.Option(
            "--port",
            "-p",
            min=1,
            max=65535,
            metavar="PORT",
            help=f"The port. By default {DEFAULT_PORT}, or the next that is free.",
        ),
    ] = None,
    codec: CodecOption = None,
    store: StoreOption = None,
    config: ConfigOption = None,
) -> None:
    """Serve a web page to search, hear and compare releases.

    The page has every dataset and release of the store: rows, histograms of their fields, drops, and what changed. It
    only reads, and downloads no codec: to get one, run `listen` once.

    It is served on 127.0.0.1 with no login, until Ctrl-C. From another machine, use `ssh -L 3100:127.0.0.1:3100`.
    """
    from prep_assets.browse.server import listen_at, serve

    project = load_for_reading(config, store)
    current = partial(load_for_reading, config, store) if project.has_settings else lambda: project
    listener = listen_at(port or DEFAULT_PORT, or_next=port is None)
    with suppress(KeyboardInterrupt), serve(current, listener, codec_argument(codec)) as url:
        show_progress(f"Browse {project.store.root} at {url}. Ctrl-C stops it.")
        while True:
            time.sleep(0.5)  # Another thread may receive the signal, which would not end a longer wait.


@command(
    Topic.INSPECT,
    "prep-assets rows talks --grep rain",
    "prep-assets rows music --split tr --where language=en --limit 3 --json",
)
def rows(
    dataset: DatasetArgument,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Only this split. By default all.")] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD=VALUE",
            help="Only the rows with this value in their metadata or scores. Give a field twice for either value, "
            "and several fields for rows that have them all.",
        ),
    ] = None,
    grep: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only the rows whose text has this, in any letter case.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=0, metavar="N", help="Stop after this many rows.")] = None,
    release: ReleaseOption = None,
    store: StoreOption = None,
    config: ConfigOption = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each row's metadata and text as a line of JSON.")
    ] = False,
) -> None:
    """List the rows of a release, each with its text.

    Each line has a row's split, name, segment, seconds, speaker and text, with tabs between them.
    """
    from prep_assets.config.fields import SPEAKER, values_in
    from prep_assets.maintenance.rows import list_rows
    from prep_assets.release.stretches import StretchNames
    from prep_assets.takedown.where import parse_where

    project = load_for_reading(config, store)
    chosen = project.release(dataset, release)
    contents = project.store.contents(chosen)
    found = islice(list_rows(project.store, chosen, contents, split, parse_where(where or ()), grep, warn), limit)
    if as_json:
        for row in found:
            print(json.dumps(row.meta if row.text is None else row.meta | {"text": row.text}))
        return
    stretches, count = StretchNames(project.store, contents), 0
    for count, row in enumerate(found, 1):
        if count == 1:
            say_fields(("split", "uid", "segment", "seconds", "speaker", "text"))
        name = stretches.of(contents.shards[row.shard], row.uid, row.segment) or row.uid
        seconds = "" if row.seconds is None else f"{row.seconds:g}"
        speaker = next(iter(values_in(row.meta, SPEAKER)), "")
        say_fields((row.split, name, str(row.segment), seconds, speaker, row.text or ""))
    if not count:
        say("No rows.")
