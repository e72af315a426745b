"""Fetches the pages of a folder's listing from GCS."""

from collections.abc import Iterator
from functools import partial

from tfrecord_kit.storage.gcs.client import connection, split_path
from tfrecord_kit.storage.pages import NameRange, Page, pages, prefix_of

_FIELDS = "items(name,size,generation,crc32c,contentEncoding),prefixes,nextPageToken"


def holds_anything(folder: str) -> bool:
    page = _fetch(folder, None, NameRange(), page_size=1)
    return bool(page.objects or page.next_token)


def pages_of(folder: str, delimiter: str | None = None) -> Iterator[Page]:
    return pages(partial(_fetch, folder, delimiter), prefix_of(split_path(folder)[1]))


def _fetch(
    folder: str, delimiter: str | None, span: NameRange, page_size: int | None = None
) -> Page:
    gcs = connection()
    with gcs.explained(folder, "list"):
        listing = gcs.client.list_blobs(
            gcs.bucket(split_path(folder)[0]),
            prefix=prefix_of(split_path(folder)[1]),
            delimiter=delimiter,
            start_offset=span.start,
            end_offset=span.end,
            page_token=span.token,
            page_size=page_size,
            fields=_FIELDS,
            **gcs.limits,
        )
        page = next(listing.pages).raw_page  # A Blob for each name costs more than the request.
    repeated = None if span.has_start else span.start
    return Page(
        [item for item in page.get("items", ()) if item["name"] != repeated],
        [prefix for prefix in page.get("prefixes", ()) if prefix != repeated],
        page.get("nextPageToken"),
    )
