"""Chooses the reader's cache folder for a user who names none."""

import os
import socket
import tempfile
from pathlib import Path

from prep_assets.backends.local import user_cache

_NETWORK_TYPES = (
    *("nfs", "cifs", "smb", "afs", "9p", "virtiofs", "lustre", "gpfs", "beegfs", "ceph"),
    *("glusterfs", "panfs", "wekafs", "gfs2", "ocfs2", "fuse."),
)
_LOCAL_FUSE = "fuse.fuse-overlayfs"
_SYSTEM_FOLDERS = ("/var/tmp", "/tmp")


def default_folder() -> Path:
    """Return the user's cache folder if it is on a local disk, and otherwise a private temporary one that is.

    On a network file system another machine's eviction takes a file from under its mapping, which kills the reader, and
    `flock` may not reach other machines, or not tell threads apart.
    """
    usual = user_cache("prep-assets")
    has_home = not usual.parts[0].startswith("~")  # A container's user may have none.
    if has_home and not _is_on_network(usual):
        return usual
    name = f"prep-assets-{os.getuid()}"
    for parent in filter(None, (os.environ.get("TMPDIR"), *_SYSTEM_FOLDERS)):
        if not _is_on_network(Path(parent)) and _claim(Path(parent, name)):
            return Path(parent, name)
    return Path(tempfile.gettempdir(), f"{name}-{socket.gethostname()}")


def _is_on_network(path: Path) -> bool:
    import psutil

    real = Path(os.path.realpath(path))
    try:
        types = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    except OSError:  # A sandbox may hide the mounts.
        return False
    found = next((types[folder] for folder in (real, *real.parents) if folder in types), "")
    return found.startswith(_NETWORK_TYPES) and found != _LOCAL_FUSE


def _claim(folder: Path) -> bool:
    """Make a folder that only this user may enter, and say whether it is this user's."""
    try:
        folder.mkdir(0o700, exist_ok=True)
        return folder.lstat().st_uid == os.getuid()
    except OSError:
        return False
