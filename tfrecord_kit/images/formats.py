"""What a file is, going by its first bytes."""

import re

from tfrecord_kit.images.rejection import RejectedImage, unsupported

SNIFF_BYTES = 64
"""How many of a file's first bytes `sniff_format` needs."""

_SIGNATURES = {
    "jpeg": rb"\xff\xd8",
    "png": rb"\x89PNG",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF....WEBP",
    "bmp": rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0",  # With its header's length.
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "avif": rb"....ftyp(?:avi[fs]|m[is]f1(?:....){1,8}avi[fs])",
    "heic": rb"....ftyp(?:he[iv][cxms]|m[is]f1)",
    "jpeg2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "pnm": rb"P[1-6]\s+(?:#|\d+\s+\d)",
}
_SIGNATURE = re.compile(
    b"|".join(b"(?P<%s>%s)" % (name.encode(), start) for name, start in _SIGNATURES.items()),
    re.DOTALL,
)
_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".mpo", ".png", ".apng", ".gif"),
    *(".webp", ".bmp", ".tif", ".tiff", ".avif", ".heic", ".heif", ".hif", ".jp2", ".j2k"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
    ".jxl",  # Never decoded, but a photo should be rejected aloud rather than ignored.
)
_UNSUPPORTED = {
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG XR": rb"II\xbc",
    "OpenEXR": rb"v/1\x01",
    "Radiance HDR": rb"#\?(?:RADIANCE|RGBE)",
    "PAM or PFM": rb"P[7Ff]\r?\n",
    "QOI": rb"qoif",
    "DICOM": rb"(?s).{128}DICM",
    "a DirectDraw texture": rb"DDS \x7c",
    "a camera's raw file": rb"(?s)....ftypcrx |FUJIFILMCCD-RAW|IIR[OS]|IIU\0",
    "a HEIF image that isn't HEVC or AV1": rb"(?s)....ftyp(?:vvi[cs]|avc[is]|j2ki|jpeg|mif[23])",
    "a Photoshop document": rb"8BPS",
    "a Windows icon": rb"\0\0\x01\0[^\0]\0",
    "an SVG drawing": rb"(?is)\s*(?:<[?!][^>]*>\s*)*<svg",
}
_NOT_IMAGES = {
    "a PDF document": rb"%PDF",
    "a ZIP archive": rb"PK\x03\x04",
    "a gzip archive": rb"\x1f\x8b",
    "a video": rb"(?s)....ftyp|\x1a\x45\xdf\xa3|RIFF....AVI ",
    "macOS's notes on another file": rb"\0\x05\x16\x07",
    "zeros, as a failed copy leaves": rb"\0+\Z",
    "text": rb"[^\0-\x08\x0e-\x1f]+\Z",
}
_WEB_PAGE = rb"(?is)\s*<.*?(?:html|head|body|script|title|error)\b"


def sniff_format(first_bytes: bytes) -> str | None:
    """The name of the image format, such as "jpeg", or None for anything that we don't read."""
    match = _SIGNATURE.match(first_bytes)
    return match.lastgroup if match else None


def may_be_jpeg(file: object) -> bool:
    return isinstance(file, bytes) and file.startswith(b"\xff\xd8")


def has_image_extension(name: str) -> bool:
    return name.lower().endswith(_EXTENSIONS)


def explain_other_file(data: bytes) -> RejectedImage:
    """Says what a file is that `sniff_format` doesn't know."""
    start = data[:1024].removeprefix(b"\xef\xbb\xbf")
    if start.startswith(b"version https://git-lfs"):
        return RejectedImage(
            "git_lfs_pointer", "The file is a Git LFS pointer. Run `git lfs pull` for the image."
        )
    for kind, signature in _UNSUPPORTED.items():
        if re.match(signature, start):
            return unsupported(kind)
    if re.match(_WEB_PAGE, start):
        return RejectedImage(
            "web_page", "The file is an HTML page or a server's error message. Download it again."
        )
    for kind, signature in _NOT_IMAGES.items():
        if re.match(signature, start):
            return RejectedImage("not_an_image", f"The file is not an image: it holds {kind}.")
    return RejectedImage(
        "not_an_image", f"The file starts with {data[:8].hex(' ')}, as no known image format does."
    )
