"""Finds the exports that hold what a purge removes. A folder is removed only for what is known to be in it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from prep_assets.config.project import Project
from prep_assets.engine.takedowns import Takedowns
from prep_assets.errors import PrepError
from prep_assets.export.folder import MarkedFolder
from prep_assets.export.holdings import finished_contents, holds_any
from prep_assets.export.registry import Export, Version, known_exports
from prep_assets.store.format import Release
from prep_assets.store.inventory import Inventory


@dataclass
class ExportSearch:
    holding: list[tuple[Export, Version]] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """The places of those that cannot be checked. They are kept."""


def search_exports(
    project: Project,
    inventory: Inventory,
    taken: Takedowns,
    releases: Sequence[Release],
    *,
    clean: Collection[str],
    holding: Collection[str],
) -> ExportSearch:
    """Search the exports that were made of `releases`.

    `clean` and `holding` are the hashes of the contents that are known to hold none of it, and some of it. An export
    of the latter may still lack it, since a release's shards also have the rows that its index leaves out.
    """
    exports, elsewhere = known_exports(project, inventory.paths["export"])
    found, by_contents = ExportSearch(unchecked=elsewhere), {each.contents.hash: each for each in releases}
    marks = [mark for each in taken.documents if not each.spared for mark in each.marks]

    def holds(folder: MarkedFolder, contents: str) -> bool | None:
        if contents in clean:
            return False
        release = by_contents.get(contents)
        is_holder = holds_any(folder, taken.excluded_from(release), marks) if release else None
        return True if is_holder is None and contents in holding else is_holder

    def may_hold(dataset: str) -> bool:
        suspects = (each for each in releases if each.dataset == dataset and each.contents.hash not in clean)
        return any(any(taken.excluded_from(each).values()) for each in suspects)

    def search(export: Export, version: Version) -> None:
        folder = export.folder(version)
        contents = finished_contents(folder)
        # What a killed export left cannot be checked, and is no copy that anyone could use.
        is_holder = holds(folder, contents) if contents else may_hold(export.dataset)
        if is_holder:
            found.holding.append((export, version))
        elif folder.hidden_files and may_hold(export.dataset):
            found.holding.append((export, replace(version, sizes=folder.hidden_files, is_leftover=True)))
        if is_holder is None:
            found.unchecked.append(str(version.folder))

    for export in exports:
        try:
            for version in export.versions():
                search(export, version)
        except PrepError:
            found.unchecked.append(str(export.target))
    return found
