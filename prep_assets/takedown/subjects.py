"""Works out what a request means: uids, times in recordings, rows with some values, and the content of them all."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import chain

from prep_assets.annotate.results import Ledger
from prep_assets.config.project import Project
from prep_assets.engine.sightings import load_sightings
from prep_assets.engine.takedowns import Takedowns
from prep_assets.errors import ConfigError, abbreviate
from prep_assets.records.names import RowTimes, Target, split_stretch
from prep_assets.records.record import Stretch
from prep_assets.store import paths
from prep_assets.store.exclusions import ALL_OF_IT, ROUNDING_S, Exclusions, marks_of, overlap, whole_of
from prep_assets.store.hashing import fingerprint, short_hash
from prep_assets.store.inventory import Inventory
from prep_assets.store.takedown_format import Mark, Sighting, Times, Where
from prep_assets.store.taken_down import StoredRow
from prep_assets.takedown.naming import Named, Readings, as_target, look_up, nearest_uids, with_family
from prep_assets.takedown.scope import Scope
from prep_assets.takedown.scores import unchecked_datasets
from prep_assets.takedown.search import Holders, Search, rows_named
from prep_assets.takedown.where import describe_where, find_matches, rowless_matches, unkept_match

_SUGGESTED = 8
"""How many of the names that match nothing are given their nearest uid."""


@dataclass(frozen=True)
class Request:
    names: Sequence[str]
    bundle: str | None = None
    family: bool = False
    similar: bool = False
    where: Where = field(default_factory=dict)


class Subjects:
    """What a request means in the bundles in scope: the uids in `named`, the `stretches`, and the `marks` of both."""

    def __init__(
        self, project: Project, inventory: Inventory, earlier: Takedowns, scope: Scope, search: Search, request: Request
    ) -> None:
        self._project, self._inventory, self._earlier, self._scope = project, inventory, earlier, scope
        self._search = search
        self.warnings: list[str] = []
        self.errors: list[str] = []
        self.marks: set[Mark] = set()
        self.stretches: set[tuple[str, Times]] = set()
        """Each time that was named, with every uid that its recording has or may land under."""
        self.not_found: dict[str, str] = {}
        """What matches nothing, as it is shown, with the form in which it may be stored."""
        self.hints: dict[str, str] = {}
        """For some of `not_found`, a sentence that says what comes nearest."""

        targets = [as_target(name, scope.asked) for name in request.names]
        self._settle(targets)
        unmet = [*self.named.unmet, *self._timed.unmet]
        meanings = (self._meant_before(unmet) | look_up(project, inventory, unmet, scope.kinds)) if unmet else {}
        self.meanings = {name: list(map(str, own)) for name, own in sorted(meanings.items())}
        if meanings:
            targets = [
                Target(meant.uid, typed.stretch or meant.stretch)
                for typed in targets
                for meant in meanings.get(typed.uid, [typed])
            ]
            self._settle(targets)

        self.not_found |= self.named.not_found
        if request.where:
            self._mark_matches(request.where)
        if request.family:
            self._add_family()
        self._mark_recordings([target for target in targets if target.stretch])
        self._suggest_uids()

    def _meant_before(self, names: Sequence[str]) -> dict[str, list[Target]]:
        earlier = (each for bundle in self._scope.bundles for each in self._earlier.by_name(bundle))
        meanings = {name: own for each in earlier for name, own in each.meanings.items()}
        return {name: list(map(split_stretch, meanings[name])) for name in names if name in meanings}

    def _settle(self, targets: Sequence[Target]) -> None:
        """Find what the names mean as uids or their files."""
        scope = self._scope
        alike = {each.name: each.kind for each in scope.known if each.kind in scope.asked.values()}
        readings = Readings(self._inventory, (target.uid for target in targets), alike | scope.asked)
        kinds = scope.kinds
        met = self._holders(readings.uids).met if targets else {}
        self.named: Named = readings.settle(dict.fromkeys(each.uid for each in targets if not each.stretch), kinds, met)
        self._timed = readings.settle(dict.fromkeys(each.uid for each in targets if each.stretch), kinds, met)

    def _holders(self, uids: Set[str]) -> Holders:
        self._search.include(uids)
        return self._search.holders(self._inventory, dict.fromkeys(self._scope.bundles, Exclusions.of(uids)))

    def _add_family(self) -> None:
        named = self.named
        if gone := sorted(named.uids & {uid for each in self._earlier.documents for uid in each.uids}):
            self.warnings.append(f"{abbreviate(gone)} went earlier, and a purge removes a uid's links to its family.")
        start = named.uids | named.not_found.keys() | self._timed.uids | {mark.uid for mark in self.marks}
        relatives = with_family(self._project, self._inventory, start, {each.name for each in self._scope.bundles})
        named.uids = set[str]().union(*self._holders(relatives).met.values())
        self.not_found = {name: stored for name, stored in self.not_found.items() if name not in named.uids}

    def _mark_matches(self, where: Where) -> None:
        repeated = [each for each in self._earlier.documents if each.where == where]
        bundles = {each.name for each in self._scope.bundles}
        matches = find_matches(self._inventory, bundles, where)
        unchecked = unchecked_datasets(self._inventory, bundles, where)
        if buildable := [name for name in unchecked if name in self._project.config.datasets]:
            self.errors.append(
                f"The store may still hold rows that {abbreviate(buildable)} dropped: it no longer has their scores. "
                "Run `prep-assets build --force`, and then this again."
            )
        for row, times in matches.rows:
            self.marks.update(marks_of(row.uid, row.identity, times))
        self.marks.update(mark for each in repeated for mark in each.marks)
        for sighting in self._sightings() if repeated else ():  # Builds have left these out since.
            times = [each for key, each in sighting.matched if key == fingerprint(where)]
            self.marks.update(marks_of(sighting.uid, sighting.identity, times))
        kinds = {each.name: self._project.bundles.get(each.name) for each in self._scope.bundles}
        of_audio = {name: kind for name, kind in kinds.items() if kind and kind.options.kind == "audio"}
        rowless = rowless_matches(self._inventory, of_audio, where)
        rowless.update(uid for each in repeated for uid in each.uids)
        self.named.uids |= rowless
        if not (self.marks or rowless):
            shown = describe_where(where)
            self.not_found[shown] = shown
            self.hints[shown] = " ".join(_nearest_value(name, where, matches.values[name]) for name in where).strip()
        for name in where:
            lacking = sorted(bundle for bundle, fields in matches.fields.items() if name not in fields)
            for bundle in lacking:
                self._note_lack(bundle, name, where[name])

    def _note_lack(self, bundle: str, name: str, values: list[str]) -> None:
        """Fail if a bundle's rows lack a field that its manifest has with one of the values, since those rows stay."""
        kind = self._project.bundles.get(bundle)
        line = unkept_match(kind, name, values) if kind else None
        if line:
            self.errors.append(
                f"The rows of {bundle} are still published: {line} has that {name}, and rows do not keep the field. "
                f"Name it in the bundle's `keep_fields`, build, and run this again."
            )
        elif self.marks:
            self.warnings.append(f"no row of {bundle} has {name!r}.")

    def _mark_recordings(self, timed: Sequence[Target]) -> None:
        """Record by their content the uids that were named, and the times."""
        uids, rows = self.named.uids | self._timed.uids, defaultdict[str, list[StoredRow]](list)
        for row in rows_named(self._inventory.store, self._holders(uids)) if uids else ():
            own = rows[whole_of(row.uid)]
            is_repeat = own and (own[-1].uid, own[-1].identity) == (row.uid, row.identity)
            if not is_repeat or row.uid in self._timed.uids:  # Only a stretch needs the time of each row.
                own.append(row)
        meant = uids.union(*self.named.meanings.values(), *self._timed.meanings.values())
        on_record, files = self._on_record(set(map(whole_of, meant))), self._files_heard(meant)

        for uid, own in rows.items():
            for row in (row for row in own if row.uid in self.named.uids):
                self.marks.update(marks_of(row.uid, row.identity, [ALL_OF_IT if uid in self.named.uids else row.times]))
        elsewhere = {*on_record, *files}  # An earlier takedown or an unfinished build may know what no part has.
        for name, shown in self.named.unmet.items():
            if known := self.named.meanings[name] & elsewhere:
                self.named.uids |= known
                self.not_found.pop(shown, None)
        for uid in self.named.uids:
            contents = {mark.content for mark in on_record.get(uid, ())} | files.get(uid, set())
            self.marks.update(Mark(uid, content, ALL_OF_IT) for content in contents)
        for target in timed:
            names = set(map(whole_of, self._timed.meanings[target.uid]))
            own = [row for uid in names for row in rows.get(uid, ())]
            self._mark_stretch(target, names, own, [mark for uid in names for mark in on_record.get(uid, ())])

    def _mark_stretch(self, target: Target, names: Set[str], rows: list[StoredRow], earlier: list[Mark]) -> None:
        times = _times_of(target, [*(row.times for row in rows), *(mark.times for mark in earlier if mark.times[1])])
        self.stretches.update((uid, times) for uid in names)
        self.marks.update(Mark(mark.uid, mark.content, times) for mark in earlier)
        self.marks.update(mark for row in rows for mark in marks_of(row.uid, row.identity, [times]))
        if not any(overlap(times, each) for each in chain((r.times for r in rows), (m.times for m in earlier))):
            self.not_found[str(target)] = str(target)
            if rows:
                nearest = min(rows, key=lambda row: abs(row.times[0] - times[0]))
                self.hints[str(target)] = f"The nearest row is {nearest.name!r}."

    def _on_record(self, uids: Set[str]) -> dict[str, set[Mark]]:
        """Collect what earlier takedowns and builds know of these recordings, whose rows may have been purged."""
        found = defaultdict[str, set[Mark]](set)
        covering = {id(each): each for bundle in self._scope.bundles for each in self._earlier.by_content(bundle)}
        for mark in (mark for takedown in covering.values() for mark in takedown.marks if mark.uid in uids):
            found[mark.uid].add(mark)
        for sighting in self._sightings() if covering else ():
            if whole_of(sighting.uid) in uids:
                found[whole_of(sighting.uid)].update(marks_of(sighting.uid, sighting.identity, sighting.rows))
        return found

    def _sightings(self) -> Iterator[Sighting]:
        for bundle in {each.name for each in self._scope.bundles}:
            yield from chain(*load_sightings(self._project.store, bundle).values())

    def _files_heard(self, uids: Set[str]) -> dict[str, set[int]]:
        """Collect the hashes of these uids' files from the ledgers, which also list those that gave no row."""
        found = defaultdict[str, set[int]](set)
        folders = {paths.bundle(each.name).folder for each in self._scope.bundles}
        for path in self._inventory.paths["ledger"] if uids else ():
            ledger = self._inventory.store.load_or_none(path, Ledger) if paths.owner(path) in folders else None
            for entry in ledger.entries.values() if ledger else ():
                for uid in (uid for uid in entry.all_uids if uid in uids and whole_of(uid) == uid):
                    found[uid].add(short_hash(entry.files[0].hash))
        return found

    def _suggest_uids(self) -> None:
        names = [name for name in self.not_found if name not in self.hints][:_SUGGESTED]
        wholes = {name: as_target(name, self._scope.asked).uid for name in names}
        nearest = nearest_uids(self._inventory, wholes.values(), self._scope.kinds) if names else {}
        self.hints |= {name: f"The nearest uid is {nearest[uid]!r}." for name, uid in wholes.items() if uid in nearest}


def _times_of(target: Target, rows: Sequence[Times]) -> Times:
    """Return the time that a stretch means. A start alone means the row that starts there, as it does elsewhere."""
    assert target.stretch
    if target.stretch.end is not None:
        return target.stretch.start, target.stretch.end
    named = RowTimes((Stretch(*row) for row in rows), 1 / ROUNDING_S).named_by(target.stretch)
    if not named:
        raise ConfigError(
            f"No row of {target.uid!r} starts at {target.stretch.start:g} s. Give the end too, as in "
            f"'{target.uid}#t={target.stretch.start:g},{target.stretch.start + 2:g}'. Nothing was taken down."
        )
    return rows[named[0]]


def _nearest_value(name: str, where: Where, values: Set[str]) -> str:
    if not values:
        return f"No row has the field {name!r}."
    if not values.isdisjoint(where[name]):
        return ""
    by_lower_case = {value.lower(): value for value in sorted(values)}
    nearest = get_close_matches(where[name][0].lower(), by_lower_case, n=1, cutoff=0)
    return f"The nearest {name} is {by_lower_case[nearest[0]]!r}."
