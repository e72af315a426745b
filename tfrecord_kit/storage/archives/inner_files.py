"""Reads one file of an archive by a path such as `data.zip/labels.csv`."""

import functools

from tfrecord_kit.common.text import format_bytes
from tfrecord_kit.errors import DataError
from tfrecord_kit.storage import Entry, base_name
from tfrecord_kit.storage.archives.kinds import ArchiveKind, archive_kind, enclosing_file
from tfrecord_kit.storage.archives.members import Member, damaged
from tfrecord_kit.storage.archives.tars import open_tar
from tfrecord_kit.storage.archives.zips import DamagedMemberError, list_zip, read_zip_member
from tfrecord_kit.storage.listing import is_hidden

_MAX_BYTES = 512_000_000


def read_inner_file(path: str, name_encoding: str | None = None) -> bytes | None:
    """A member's bytes, or None outside an archive. The path may leave out a lone top folder."""
    archive = enclosing_file(path)
    if archive is None or archive.path == path or not (kind := archive_kind(archive.path)):
        return None
    return _read(archive, kind, path[len(archive.path) + 1 :], name_encoding)


@functools.lru_cache(maxsize=2)  # A table is read several times, and a tar takes a whole pass.
def _read(archive: Entry, kind: ArchiveKind, name: str, name_encoding: str | None) -> bytes:
    path, namesakes, top_folders = archive.path, {}, set()

    def is_wanted(member: Member) -> bool:
        if is_hidden(member.name):
            return False
        if "/" in member.name:
            top_folders.add(member.name.partition("/")[0])
        if base_name(member.name) != base_name(name):
            return False
        namesakes[member.name] = member
        return name in (member.name, member.name.partition("/")[2]) and member.size <= _MAX_BYTES

    if kind == "zip":
        try:
            wanted = filter(is_wanted, list_zip(path, name_encoding)[0])
            found = {member.name: read_zip_member(path, member) for member in wanted}
        except DamagedMemberError as error:
            raise damaged(path, f"{name}: {error}") from None
    else:
        with open_tar(path, kind) as tar:
            wanted = filter(is_wanted, tar.members())
            found = {member.name: b"".join(tar.chunks(member.size)) for member in wanted}
    return found[_chosen(path, name, namesakes, top_folders).name]


def _chosen(path: str, name: str, namesakes: dict[str, Member], top_folders: set[str]) -> Member:
    # Among several folders none may be left out: test/labels.csv isn't for the images in train/.
    below_top = f"{min(top_folders)}/{name}" if len(top_folders) == 1 else name
    if (member := namesakes.get(name) or namesakes.get(below_top)) is None:
        others = " or ".join(f"{path}/{other}" for other in sorted(namesakes)[:3])
        fix = f"Give {others}" if others else "Check the path"
        raise DataError(f"{path}: the archive holds no file {name}. {fix}.")
    if target := member.symbolic_link or member.hard_link:
        raise DataError(f"{path}/{name}: this is a link to {target}. Give that file.")
    if member.size > _MAX_BYTES:
        raise DataError(
            f"{path}/{name}: the file has {format_bytes(member.size)}, over the limit of "
            f"{format_bytes(_MAX_BYTES)} within an archive. Unpack that one file."
        )
    return member
