"""The main memory that this process may still take, within the limits of its control groups."""

from collections.abc import Iterator
from pathlib import Path

import psutil

PROCESS = Path("/proc/self")

# For each version of cgroups: the files of a limit and of the usage, and memory.stat's prefix.
_FILES = {
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    "cgroup2": ("memory.max", "memory.current", ""),
}


def free_memory() -> int:
    """Free bytes: the machine's, or fewer under a limit such as Slurm's or a container's."""
    free = int(psutil.virtual_memory().available)
    for folder, version in _control_groups():
        room = _room(folder, version)
        if room is not None:
            free = min(free, room)
    return free


def _control_groups() -> Iterator[tuple[Path, str]]:
    """The folders of this process's memory group and of those above it, whose limits also hold."""
    try:
        memberships = (PROCESS / "cgroup").read_text().splitlines()
        mounts = (PROCESS / "mountinfo").read_text(errors="replace").splitlines()
    except OSError:  # not Linux
        return
    groups = {}
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = Path(path)
        elif "memory" in controllers.split(","):
            groups["cgroup"] = Path(path)
    for line in mounts:
        fields = line.split()
        root, mount_point, version = fields[3], fields[4], fields[fields.index("-") + 1]
        if version in groups and groups[version].is_relative_to(root):
            group = groups[version].relative_to(root)
            for level in (group, *group.parents):
                yield mount_point / level, version


def _room(folder: Path, version: str) -> int | None:
    """The bytes left under a group's limit, or None if it has none."""
    limit_file, usage_file, prefix = _FILES[version]
    try:
        limit = int((folder / limit_file).read_text())
        usage = int((folder / usage_file).read_text())
        statistics = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
    except (OSError, ValueError):  # another controller's folder, or a limit of "max"
        return None
    # Cached files count as usage, but the kernel drops them before it kills anything.
    cached = sum(int(statistics.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
    return max(0, limit - usage + cached)
