"""Lists a zip, and reads a member from its offset alone, so that no worker needs the listing."""

import bz2
import lzma
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from tfrecord_kit.errors import DataError
from tfrecord_kit.storage import storage_for
from tfrecord_kit.storage.archives.kinds import split_error
from tfrecord_kit.storage.archives.members import Member, cut_off, damaged, member_name

_LOCAL_HEADER = struct.Struct("<4s4xH16xHH")  # Signature, method, lengths of the name and extras.
_USUAL_HEADER_BYTES = 1024
_END_RECORD = b"PK\x05\x06"
_MAX_END_BYTES = 22 + 0xFFFF
_ENCRYPTED, _UTF8 = 0x1, 0x800
_UNICODE_PATH = 0x7075
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_OTHER_METHODS = {9: "Deflate64", 93: "Zstandard", 95: "XZ", 98: "PPMd"}
_MAX_LINK_BYTES = 4096
_WRAP = 1 << 32


class DamagedMemberError(DataError):
    """One member can't be unpacked. The others may be whole."""


def list_zip(path: str, encoding: str | None = None) -> tuple[list[Member], list[str]]:
    """The members, and the names that were guessed. `encoding` is for those that aren't UTF-8."""
    infos, members, guessed = _directory(path), [], []
    names = list(map(_name_of, infos))
    # macOS and Linux write UTF-8 without saying so. But so does GBK by chance, as in 猫.
    legacy = {name for name in names if isinstance(name, bytes) and not _is_utf8(name)}
    for info, name in zip(infos, names, strict=True):
        if isinstance(name, bytes):
            if encoding and legacy:
                name = name.decode(encoding, "surrogateescape")
            elif name in legacy:
                name = name.decode("cp437")
                guessed.append(name)
            else:
                name = name.decode()
        if not name.endswith(("/", "\\")):
            _check_readable(path, info, name)
            members.append(_member(path, info, name))
    return members, guessed


def read_zip_member(path: str, member: Member, length: int | None = None) -> bytes:
    """A member's checked bytes, or its first `length` unchecked. Never more than its size."""
    wanted = member.size if length is None else min(length, member.size)
    try:
        data = _unpacked(path, member.offset, wanted)
    except (zlib.error, lzma.LZMAError, struct.error, ValueError) as error:
        raise DamagedMemberError(f"it can't be unpacked: {error}") from None
    if length is None and (len(data), _version(zlib.crc32(data))) != (wanted, member.version):
        raise DamagedMemberError("it doesn't match its checksum")
    return data


def _directory(path: str) -> list[zipfile.ZipInfo]:
    with storage_for(path).open(path) as stream:
        stream.seek(max(0, stream.seek(0, 2) - _MAX_END_BYTES))
        _, found, end_record = stream.read().rpartition(_END_RECORD)
        if not found or len(end_record) < 18:
            raise cut_off(path)
        if end_record[:2] not in (b"\0\0", b"\xff\xff"):  # The number of this part.
            raise split_error(path)
        try:
            infos = zipfile.ZipFile(stream).infolist()
        except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError, OverflowError) as e:
            raise split_error(path) if "multiple disks" in str(e) else damaged(path, e) from None
    _unwrap_offsets(infos)
    spans = sorted((info.header_offset, info.header_offset + info.compress_size) for info in infos)
    if any(end > start for (_, end), (start, _) in pairwise([(0, 0), *spans])):
        raise damaged(path, "its members overlap, or a part of it is missing")
    return infos


def _unwrap_offsets(infos: list[zipfile.ZipInfo]) -> None:
    """Repairs offsets that start again at 0, as macOS has written them past 4 GiB without Zip64.

    `zipfile` takes the lost multiple of 4 GiB for other bytes before the first member.
    """
    if infos and infos[0].header_offset > 0 and infos[0].header_offset % _WRAP == 0:
        end = 0
        for info in infos:
            info.header_offset = end + (info.header_offset - end) % _WRAP
            end = info.header_offset + info.compress_size


def _name_of(info: zipfile.ZipInfo) -> str | bytes:
    """A member's name, as bytes if the zip doesn't say how to decode it."""
    if info.flag_bits & _UTF8:
        return info.orig_filename
    name, extra = info.orig_filename.encode("cp437"), info.extra
    while len(extra) >= 4:
        tag, length = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + length], extra[4 + length :]
        # WinRAR and WinZip add the true name, with a checksum of the one that it stands for.
        if tag == _UNICODE_PATH and field[:5] == struct.pack("<BI", 1, zlib.crc32(name)):
            return field[5:].decode(errors="surrogateescape") or name
    return name.decode() if name.isascii() else name


def _is_utf8(name: bytes) -> bool:
    return name.decode(errors="ignore").encode() == name


def _check_readable(path: str, info: zipfile.ZipInfo, name: str) -> None:
    if info.flag_bits & _ENCRYPTED:
        raise DataError(
            f"{path}: the archive is encrypted. Unpack it with its password, and give the folder."
        )
    if info.compress_type not in _METHODS:
        method = _OTHER_METHODS.get(info.compress_type, f"method {info.compress_type}")
        raise DataError(
            f"{path}: {name} is compressed with {method}, which can't be read here. Unpack the "
            "archive with 7-Zip, and give the folder."
        )


def _member(path: str, info: zipfile.ZipInfo, name: str) -> Member:
    try:
        member = Member(member_name(name), info.file_size, info.header_offset, _version(info.CRC))
        if not stat.S_ISLNK(info.external_attr >> 16):
            return member
        target = read_zip_member(path, member, _MAX_LINK_BYTES)
    except (DamagedMemberError, ValueError) as error:
        raise damaged(path, f"{name:.100}: {error}") from None
    return Member(member.name, symbolic_link=target.decode(errors="surrogateescape"))


def _version(crc: int) -> str:
    return f"{crc:08x}"


def _unpacked(path: str, offset: int, size: int) -> bytes:
    # Packed bytes are rarely more than unpacked ones, so one request usually fetches them all.
    storage, length = storage_for(path), size + size // 256 + _USUAL_HEADER_BYTES
    first = storage.read_image_range(path, offset, length)
    signature, method, name_bytes, extra_bytes = _LOCAL_HEADER.unpack_from(first)
    if signature != b"PK\x03\x04" or method not in _METHODS:
        raise ValueError("its header is wrong")
    start = _LOCAL_HEADER.size + name_bytes + extra_bytes
    if start > _USUAL_HEADER_BYTES // 2:
        offset, first, start = offset + start, storage.read(path, offset + start, length), 0
    if method == zipfile.ZIP_STORED:
        return first[start : start + size]

    def chunks() -> Iterator[Any]:
        packed = memoryview(first)[start:]
        if method == zipfile.ZIP_LZMA:  # Its properties, and an unknown size, make an .lzma header.
            yield bytes(packed[4:9]) + b"\xff" * 8
            packed = packed[9:]
        yield packed
        position = offset + len(first)
        while more := storage.read(path, position, max(length, 1 << 20)):
            yield more
            position += len(more)

    return _decompressed(chunks(), method, size)


def _decompressed(chunks: Iterator[Any], method: int, size: int) -> bytes:
    decompressor: Any
    if method == zipfile.ZIP_DEFLATED:
        decompressor = zlib.decompressobj(-zlib.MAX_WBITS)
    elif method == zipfile.ZIP_BZIP2:
        decompressor = bz2.BZ2Decompressor()
    else:
        decompressor = lzma.LZMADecompressor(lzma.FORMAT_ALONE, memlimit=1 << 30)
    data = b""
    while len(data) < size and not decompressor.eof and (chunk := next(chunks, None)) is not None:
        try:
            data += decompressor.decompress(chunk, size - len(data))
        except OSError as error:  # bz2 has no error of its own.
            raise ValueError(error) from None
    return data
