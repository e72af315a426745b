"""Lists a bucket's folder, a long one in many ranges of names at once.

Each page of 1,000 names leads to the next, so one chain of them would take hours over 100 million.
"""

import os
import string
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

from tfrecord_kit.storage.gcs.client import PARALLEL_REQUESTS, connection, split_path

_FIELDS = "items(name,size,generation,crc32c,contentEncoding),prefixes,nextPageToken"
_PAGES_BEFORE_DIVIDING = 4  # Dividing costs requests, which a short listing wouldn't repay.


class Page(NamedTuple):
    objects: list[dict[str, Any]]
    folders: list[str]
    next_token: str | None


class _NameRange(NamedTuple):
    start: str | None = None
    end: str | None = None
    token: str | None = None
    has_start: bool = True  # False where the name `start` itself has been listed already.


def holds_anything(folder: str) -> bool:
    page = _fetch(folder, None, _NameRange(), page_size=1)
    return bool(page.objects or page.next_token)


def pages(folder: str, delimiter: str | None = None) -> Iterator[Page]:
    """Every name once, in any order."""
    rest = _NameRange()
    for _ in range(_PAGES_BEFORE_DIVIDING):
        yield (page := _fetch(folder, delimiter, rest))
        if not page.next_token:
            return
        rest = _NameRange(token=page.next_token)
    yield from _pages_in_parallel(folder, delimiter, _divided(_NameRange(), page, _prefix(folder)))


def _pages_in_parallel(
    folder: str, delimiter: str | None, waiting: list[_NameRange]
) -> Iterator[Page]:
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        running: dict[Future[Page], _NameRange] = {}
        while waiting or running:
            while waiting and len(running) < PARALLEL_REQUESTS:
                span = waiting.pop()
                running[pool.submit(_fetch, folder, delimiter, span)] = span
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                span, page = running.pop(future), future.result()
                yield page
                if page.next_token and len(waiting) + len(running) < PARALLEL_REQUESTS:
                    waiting += _divided(span, page, _prefix(folder))
                elif page.next_token:
                    waiting.append(span._replace(token=page.next_token))


def _divided(span: _NameRange, page: Page, prefix: str) -> list[_NameRange]:
    """What is left of `span` after `page`, cut where names like the page's would fill pages.

    After img_0000 to img_0999, the cuts are img_1, img_2 and so on. A poor cut only wastes a
    request: whatever the cuts are, the ranges cover the rest once.
    """
    names = sorted([item["name"] for item in page.objects] + page.folders)
    last, varying = max(names, default=""), len(os.path.commonprefix(names))  # noqa: RUF071
    seen = {char for name in names for char in name[varying : varying + 2]}
    # With no slash to end a cut, a sub-folder never lies in two ranges of one level's listing.
    alphabet = sorted(seen.union(string.digits) - {"/"})
    # Between sub-folders if the range may hold several, and otherwise between files.
    for depth in (min(varying, last.rfind("/", 0, -1)), max(varying, len(prefix) + 1)):
        stems = [last[:length] for length in reversed(range(len(prefix), min(depth, len(last))))]
        cuts = [stem + char for stem in stems for char in alphabet if stem + char > last]
        if cuts := [cut for cut in cuts if not span.end or cut < span.end][:PARALLEL_REQUESTS]:
            ranges = map(_NameRange, cuts, [*cuts[1:], span.end])
            return [_NameRange(last, cuts[0], has_start=False), *ranges]
    return [span._replace(token=page.next_token)]


def _prefix(folder: str) -> str:
    name = split_path(folder)[1]
    return name.removesuffix("/") + "/" if name else ""


def _fetch(
    folder: str, delimiter: str | None, span: _NameRange, page_size: int | None = None
) -> Page:
    gcs = connection()
    with gcs.explained(folder, "list"):
        listing = gcs.client.list_blobs(
            gcs.bucket(split_path(folder)[0]),
            prefix=_prefix(folder),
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
