"""How many processors this process may use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PROCESS = Path("/proc/self")


def default_workers() -> int:
    """Count the processors that this process may run on, within the CPU quota of its control groups."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *filter(None, map(_quota, _control_groups()))])


def _control_groups() -> Iterator[Path]:
    """Yield the folders of this process's groups, in cgroup v1 and v2, and of those above, whose quotas bind it too."""
    groups = {}
    for line in _read(PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = PurePosixPath(path)
        elif "cpu" in controllers.split(","):
            groups["cgroup"] = PurePosixPath(path)
    for line in _read(PROCESS / "mountinfo").splitlines():
        mount, _, file_system = line.partition(" - ")
        root, mount_point = mount.split(" ")[3:5]  # In a container, the root is the container's own group.
        group = groups.get(file_system.partition(" ")[0])
        if group and group.is_relative_to(root):
            below = group.relative_to(root)
            yield from (Path(mount_point, each) for each in (below, *below.parents))


def _quota(group: Path) -> int | None:
    """Return a group's quota in processors, rounded up, if it has one."""
    text = _read(group / "cpu.max") or f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
    quota, _, period = text.partition(" ")
    return math.ceil(int(quota) / int(period)) if quota.isdigit() else None


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
