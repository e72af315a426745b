"""A zip or a tar as a source, with the images that the unpacked folder would give."""

import functools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from pipelines.job.monitor import JobMonitor
from pipelines.source_image import Loader, SourceImage
from pipelines.sources.folders import ListingTask
from pipelines.sources.other_commands import advice_for
from pipelines.sources.packed.archive_tree import ArchiveFolder, ArchiveTree
from pipelines.sources.packed.scratch import READ_ATTEMPTS, Scratch, changed_error
from pipelines.sources.packed.tar_listing import PlacedMember, TarSource, is_inner_tar, tar_source
from tfrecord_kit.common.text import plural
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.images import (
    SNIFF_BYTES,
    RejectedImage,
    check_file_size,
    has_image_extension,
    sniff_format,
)
from tfrecord_kit.storage import Entry, absolute, base_name, join, storage_for
from tfrecord_kit.storage.archives.kinds import archive_kind, archive_stem, enclosing_file
from tfrecord_kit.storage.archives.members import Member, member_name
from tfrecord_kit.storage.archives.zips import DamagedMemberError, list_zip, read_zip_member
from tfrecord_kit.storage.listing import is_hidden

_ARCHIVE_OVERHEAD = 100_000  # Even a tar of tiny files has tens of kB.
# In cp437, other alphabets come out as lines, Greek and symbols, or as nothing but accents.
_GARBLED = re.compile(r"[\u0390-\u25ff]|[^\0-\x7f]{3}")


@dataclass(frozen=True, kw_only=True)
class ImageArchive:
    file: Entry
    inner_folder: str  # The part of SRC that follows the archive's own path.
    tar: TarSource | None  # None for a zip.
    name_encoding: str | None

    @property
    def name(self) -> str:
        file_name = base_name(self.file.path)
        return base_name(self.inner_folder) or archive_stem(file_name) or file_name

    def locate(self, path: str | os.PathLike[str]) -> str:
        """A relative path that isn't on the disk means one in the archive."""
        given, whole = os.fspath(path), absolute(path)
        is_relative = not (os.path.isabs(os.path.expanduser(given)) or "://" in whole)
        if is_relative and enclosing_file(whole) is None:
            return join(self.file.path, member_name(given))
        return whole

    def loader(self) -> Loader:
        if self.tar:
            return self.tar.loader()
        return Loader(load=functools.partial(_read_from_zip, archive=self.file), version="")


def find_archive(src: str, scratch: Scratch, name_encoding: str | None) -> ImageArchive | None:
    """`src` may be an archive, or a folder in one, as `data.zip/train` is."""
    file = enclosing_file(src)
    if file is None:
        return None
    if not (kind := archive_kind(file.path)):
        if advice := advice_for(src, otherwise="", tried="images"):
            raise DataError(f"{src}: this is no folder or archive of images. {advice}")
        return None
    return ImageArchive(
        file=file,
        inner_folder=src[len(file.path) + 1 :],
        tar=None if kind == "zip" else tar_source(file, kind, scratch),
        name_encoding=name_encoding,
    )


def open_archive(
    archive: ImageArchive, monitor: JobMonitor
) -> tuple[ArchiveFolder, tuple[str, ...]]:
    """The folder that unpacking would give, and any warnings."""
    path = archive.file.path
    members, warnings = _list_tar(archive.tar, monitor) if archive.tar else _list_zip(archive)
    tree = ArchiveTree(members)
    top = _top_folder(tree, archive)
    folder = ArchiveFolder(
        root=f"/{base_name(top) or archive.name}",
        dest=None,
        tree=tree,
        top=top,
        sniff=functools.partial(_is_image, archive=path),
        archive=path,
    )
    return folder, warnings + _unopened_warnings(tree, top, path) + _lost_image_warnings(tree, path)


def list_archive(
    archive: ImageArchive,
    folder: ArchiveFolder,
    tasks: Iterable[ListingTask],
    warnings: tuple[str, ...],
) -> Iterator[SourceImage]:
    """One `SourceImage` for each member. Its path is that of the file which holds its bytes."""
    path, tree, top = archive.file.path, folder.tree, folder.top
    images_path = archive.tar.images_path if archive.tar else path
    for image in (image for task in tasks for image in folder.images(task)):
        placed = folder.member_at(image.path)
        yield replace(
            image,
            path=images_path,
            offset=placed.member.offset if placed else 0,
            rejected=placed.rejected if placed else image.rejected,
            warnings=image.warnings + warnings,
        )
    for name in tree.files if top else ():
        if not name.startswith(f"{top}/"):
            reason = "hidden" if is_hidden(name) else "outside_source"
            yield SourceImage(id=f"/{name}", path=path, ignored=reason)
    for name in tree.replaced:
        yield SourceImage(id=f"/{name}", path=path, ignored="replaced")


def _list_zip(archive: ImageArchive) -> tuple[list[PlacedMember], tuple[str, ...]]:
    members, guessed = list_zip(archive.file.path, archive.name_encoding)
    garbled = next((name for name in guessed if _GARBLED.search(name.rpartition("/")[0])), None)
    texts = [
        f"{archive.file.path} has names that aren't UTF-8. Read as cp437, they give {name!r}. If "
        f"that is wrong, give {option('text_encoding')}, such as cp866 or shift_jis."
        for name in ([garbled] if garbled else guessed[:1])
    ]
    if garbled:  # A folder names a class, and a file only an id.
        raise DataError(f"{texts[0]} If it is right, give {option('text_encoding', 'cp437')}.")
    return list(map(PlacedMember, members)), tuple(texts)


def _list_tar(source: TarSource, monitor: JobMonitor) -> tuple[list[PlacedMember], tuple[str, ...]]:
    """Inner tars are folders, as in ImageNet, unless the archive has images of its own."""
    outer: list[PlacedMember] = []
    inner: list[PlacedMember] = []
    faults, has_images = [], False
    with source.opened() as (tar, place):
        for member in tar.members():
            monitor.count_read()
            if has_images or not is_inner_tar(member):
                outer.append(placed := place(tar, member))
                has_images = has_images or bool(placed.member.version and _is_visible(placed))
                continue
            outer.append(PlacedMember(member, False))
            folder, stream = member.name[: -len(".tar")], tar.inner(member)
            try:
                for each in stream.members():
                    monitor.count_read()
                    inner.append(_within(folder, place(stream, each)))
            except DataError as error:
                faults.append(error)
    if has_images:
        return outer, ()
    if faults:
        raise faults[0]
    return [placed for placed in outer if not is_inner_tar(placed.member)] + inner, ()


def _is_visible(placed: PlacedMember) -> bool:
    return not is_hidden(placed.member.name)


def _within(folder: str, placed: PlacedMember) -> PlacedMember:
    name, target = placed.member.name, placed.member.hard_link
    moved = placed.member._replace(
        name=f"{folder}/{name}".rstrip("/"), hard_link=target and f"{folder}/{target}"
    )
    return placed._replace(member=moved)


def _top_folder(tree: ArchiveTree, archive: ImageArchive) -> str:
    visible = [name for name in tree.folders[""] if not is_hidden(name)]
    lone = visible[0] if len(visible) == 1 and visible[0] in tree.folders else ""
    if not archive.inner_folder:
        return lone
    for name in (archive.inner_folder, f"{lone}/{archive.inner_folder}"):
        if (top := tree.resolve(name)) in tree.folders:
            return top
    folders = sorted(name for name in tree.folders if name and not is_hidden(name))
    shallow = ", ".join(sorted(folders, key=lambda name: name.count("/"))[:10])
    raise DataError(
        f"{archive.file.path}: the archive holds no folder {archive.inner_folder}. "
        + (f"Give one that it has, such as {shallow}." if folders else "Give the archive alone.")
    )


def _unopened_warnings(tree: ArchiveTree, top: str, path: str) -> tuple[str, ...]:
    """Stops if the inner archives must hold most of the images."""
    inside = f"{top}/".lstrip("/")
    names = [n for n in tree.files if archive_stem(n) and n.startswith(inside) and not is_hidden(n)]
    if not names:
        return ()
    text = (
        f"{path}: it holds {plural(len(names), 'more archive')}, such as {min(names)}, which "
        "can't be opened there. For the images in those, unpack this one first."
    )
    images = (name for name in tree.files if has_image_extension(name) and not is_hidden(name))
    loose, packed = (sum(tree.files[n].member.size for n in each) for each in (images, names))
    if not loose or packed > 2 * loose + _ARCHIVE_OVERHEAD:
        raise DataError(text)
    return (text,)


def _lost_image_warnings(tree: ArchiveTree, path: str) -> tuple[str, ...]:
    if not (names := [name for name in tree.lost_images if not is_hidden(name)]):
        return ()
    return (
        f"{path}: left out {plural(len(names), 'image')}, such as {min(names)}, since another "
        "of the same name comes later. To keep them all, pack them under different names.",
    )


def _is_image(placed: PlacedMember, *, archive: str) -> bool:
    if placed.is_image is not None:
        return placed.is_image
    try:
        return sniff_format(read_zip_member(archive, placed.member, SNIFF_BYTES)) is not None
    except DamagedMemberError:
        return True  # It may have been one, so it is rejected aloud.


def _read_from_zip(image: SourceImage, *, archive: Entry) -> bytes:
    assert image.size is not None
    check_file_size(image.size)
    for _ in range(READ_ATTEMPTS):
        try:
            return read_zip_member(image.path, Member("", image.size, image.offset, image.version))
        except FileNotFoundError:
            raise changed_error(image.path, "vanished") from None
        except DamagedMemberError as error:
            cause = str(error)
    if storage_for(image.path).stat(image.path) != archive:
        raise changed_error(image.path, "changed")
    raise RejectedImage("corrupt", f"The archive's copy is damaged: {cause}.")
