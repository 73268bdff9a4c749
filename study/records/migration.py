"""How a run in an earlier format is brought to today's.

Reading changes nothing on disk: the manifest is upgraded in memory, so that a read-only copy opens.
The folder itself is migrated only when its study goes on.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

FORMAT_VERSION = 2

Manifest = dict[str, Any]
"""The content of study.json."""


class Migration(NamedTuple):
    """What takes a study's run from one format to the next."""

    manifest: Callable[[Manifest], Manifest]
    files: Callable[[Any], None]
    """Changes the run's other files. After a kill it runs again, so it must allow for that."""


def pending(manifest: Manifest, migrations: Mapping[int, Migration]) -> list[Migration]:
    return [
        step for start, step in sorted(migrations.items()) if start >= manifest["format_version"]
    ]


def upgraded(manifest: Manifest, migrations: Mapping[int, Migration]) -> Manifest:
    for step in pending(manifest, migrations):
        manifest = step.manifest(manifest)
    return manifest | {"format_version": FORMAT_VERSION}
