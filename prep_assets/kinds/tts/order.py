"""Puts the stored rows in the splits of their manifests, in the manifests' order."""

import posixpath
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from prep_assets.errors import abbreviate
from prep_assets.kinds.base import Arrangement, Survey, dropping
from prep_assets.kinds.tts.manifest import TokenFiles, named_records, uid_of
from prep_assets.kinds.tts.options import TtsOptions
from prep_assets.kinds.tts.source import SpeechCorpus, token_files
from prep_assets.records.names import may_be_one_file, stem_of
from prep_assets.records.record import Record
from prep_assets.store.exclusions import STRETCH, whole_of
from prep_assets.store.tables import among


def arrange(rows: pa.Table, survey: Survey, source: SpeechCorpus, options: TtsOptions) -> Arrangement:
    arranged, names, listed = Arrangement({}), _Names(), {}
    for manifest, entry in survey.manifests.items():
        files = token_files(manifest, survey.parts)
        listed[manifest] = names.note(manifest, named_records(source.at(manifest), entry.version, files), files)
    arranged.warnings += names.warnings()

    cap, kept = options.max_dataset_samples, {}
    for manifest, uids in listed.items():
        own = rows.filter(pc.equal(rows["manifest"], manifest))
        is_contested = among(own["uid"], [uid for uid in uids if _file_of(uid) in names.contested])
        detail = "records of different audio files name its tokens"
        arranged.drops.append(dropping(own.filter(is_contested), "bad_value", detail))
        own = own.filter(~is_contested)
        places = pc.index_in(own["uid"], pa.array(uids, pa.string()))
        own = own.take(pc.sort_indices(places))
        count = len(places.filter(pc.less(places, cap))) if cap > 0 else len(own)
        detail = f"beyond the first {cap} entries (`max_dataset_samples`)"
        arranged.drops.append(dropping(own[count:], "capped", detail))
        audios = source.written(posixpath.join(posixpath.dirname(manifest), "audios"))
        paths = pc.binary_join_element_wise(audios, pc.replace_substring_regex(own["key"], STRETCH, ""), "/")
        kept[manifest] = own.append_column("path", paths)[:count]
    arranged.splits = {name: pa.concat_tables(map(kept.get, manifests)) for name, manifests in options.splits.items()}
    return arranged


def _file_of(uid: str) -> str:
    return stem_of(whole_of(uid))


class _Names:
    """Finds where names and token files are not one to one."""

    def __init__(self) -> None:
        self.contested: dict[str, str] = {}
        """The files that different paths lead to, each with two of those."""
        self._ambiguous: dict[str, list[str]] = {}
        self._fullest: dict[str, str] = {}
        """For each token file, the path with the most folders among those that have named it."""

    def note(self, manifest: str, records: Iterable[Record], files: TokenFiles) -> list[str]:
        """Take in a manifest's entries, and return their uids in order."""
        uids = dict[str, None]()
        for record in records:
            written, uid = record.path, uid_of(manifest, record.uid)
            uids[uid] = None
            file, found = _file_of(uid), files.matches(written)
            if len(found) > 1:
                self._ambiguous[written] = found
            elif found and self._fullest.setdefault(file, written) != written:
                other = self._fullest[file]
                self._fullest[file] = max(other, written, key=lambda path: path.count("/"))
                if not may_be_one_file(other, written):
                    self.contested[file] = f"{other} and {written}"
        return list(uids)

    def warnings(self) -> list[str]:
        found = []
        if self._ambiguous:
            examples = (f"{written} ({abbreviate(files, 3)})" for written, files in self._ambiguous.items())
            found.append(
                f"Names that fit several token files are dropped: {abbreviate(examples, 3)}. Give their folders."
            )
        if self.contested:
            found.append(
                f"Different audio files that lead to one token file are dropped: "
                f"{abbreviate(self.contested.values(), 3)}. Keep the tokens in the same folders as the audio."
            )
        return found
