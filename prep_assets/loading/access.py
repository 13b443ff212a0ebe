"""How a reader reaches a store: with few permissions, and much patience."""

import os
from collections.abc import Mapping
from typing import Any

from prep_assets.backends import Locator, Retry
from prep_assets.config.models import S3Config
from prep_assets.errors import DeniedError, MissingError
from prep_assets.inputs.settings import Origin, validate
from prep_assets.store import Store, paths
from prep_assets.store.format import Release, Tombstone
from prep_assets.store.store import TakedownList

_RETRY_S = 600
"""How long a reader waits out an outage. It has a training run to lose if it gives up."""


class _ReaderStore(Store):
    """A store that may be read with s3:GetObject alone. Everywhere else, a denial is never taken for absence."""

    def takedown_paths(self) -> list[str]:
        """List the takedowns or, if that is denied, load the list that a store has once anything was taken down."""
        try:
            return super().takedown_paths()
        except DeniedError:
            try:
                return self.load(paths.TAKEDOWN_LIST, TakedownList).paths
            except (DeniedError, MissingError):
                return []

    def tombstone(self, dataset: str, number: int) -> Tombstone | None:
        """Load a release's tombstone. If that is denied, it is absent unless a listing shows it.

        It only explains why files are gone. Without it, a removed release still fails where it needs one of them.
        """
        try:
            return super().tombstone(dataset, number)
        except DeniedError:
            location = self.root / paths.dataset(dataset).tombstone(number)
            try:
                listed = [entry.name for entry in location.parent.files()]
            except DeniedError:
                return None
            if location.name in listed:
                raise
            return None


def open_release(
    where: str | os.PathLike[str], name: str, number: int | None, s3: Mapping[str, Any] | None
) -> tuple[Store, Release]:
    """Load a release, by default the newest, and return it after its store."""
    access = validate(S3Config, s3 or {}, Origin("open_dataset"), ("s3",)).access
    try:
        release = Store(Locator(access=access, retry=Retry(_RETRY_S))(where)).release(name, number)
    except DeniedError as error:
        if number is not None:
            raise
        raise DeniedError(f"{error} With `release=`, a reader needs only s3:GetObject.") from error
    # The server has answered, so from here on a failure to connect is an outage and not a wrong endpoint.
    return _ReaderStore(Locator(access=access, retry=Retry(_RETRY_S, if_unreachable=True))(where)), release
