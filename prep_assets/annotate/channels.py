"""The rule that says which of a file's channels a row is made of. No I/O."""

from collections.abc import Mapping

from prep_assets.annotate.step import WHOLE
from prep_assets.records.record import Stretch
from prep_assets.store.encodings import Encoding

Channels = tuple[int, ...]
"""Indices into a file's channels. Empty means all of them."""

IN_PLACE_OF_MIX = "in_place_of_mix"
"""The field of a measured stretch that gives its loudest channel, if the mean of its channels cancels."""


def all_of(channels: Channels) -> Stretch:
    """Return the stretch that is these channels from start to end."""
    return WHOLE._replace(channels=channels)


def narrowed(named: Channels, count: int) -> Channels:
    """Return the channels that a record names, in order. To name all `count` of a file's is to name none."""
    channels = tuple(sorted(set(named)))
    return () if channels == tuple(range(count)) else channels


def lacking(channels: Channels, count: int) -> Channels:
    return tuple(channel for channel in channels if channel >= count)


def channels_to_encode(stretch: Stretch, measured: Mapping[Stretch, Encoding], sides: int) -> Channels:
    """Return the channels that a stretch names or, if they would be mixed and the mix cancels, the loudest of them.

    `sides` is the codec's `channels`. The whole recording decides first, so that its stretches share one channel.
    """
    count = measured[WHOLE].fields["source_channels"]
    named = narrowed(stretch.channels, count)
    is_mixed = (len(named) or count) > sides
    for each in (all_of(stretch.channels), stretch):
        if is_mixed and IN_PLACE_OF_MIX in measured[each].fields:
            return (measured[each].fields[IN_PLACE_OF_MIX],)
    return named
