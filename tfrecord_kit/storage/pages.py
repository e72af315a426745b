"""Lists a bucket's folder, a long one in many ranges of names at once.

Each page of 1,000 names leads to the next, so one chain of them would take hours over 100 million.
"""

import os
import string
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

from tfrecord_kit.storage.base import Entry
from tfrecord_kit.storage.remote import PARALLEL_REQUESTS

_PAGES_BEFORE_DIVIDING = 4  # Dividing costs requests, which a short listing wouldn't repay.


class Page(NamedTuple):
    objects: list[dict[str, Any]]  # Each has a "name".
    folders: list[str]
    next_token: str | None

    def folder_entries(self, root: str) -> Iterator[Entry]:
        for path in (root + prefix for prefix in self.folders):
            # A doubled slash makes a folder with no name. Without both it would mean its parent.
            yield Entry(path if path.endswith("//") else path[:-1], is_dir=True)


class NameRange(NamedTuple):
    """The names between two cuts. A store may count a cut itself to either side, always alike."""

    start: str | None = None
    end: str | None = None
    token: str | None = None
    has_start: bool = True  # False where the name `start` itself has been listed already.


def pages(fetch: Callable[[NameRange], Page], prefix: str) -> Iterator[Page]:
    """Every name once, in any order."""
    rest = NameRange()
    for _ in range(_PAGES_BEFORE_DIVIDING):
        yield (page := fetch(rest))
        if not page.next_token:
            return
        rest = NameRange(token=page.next_token)
    yield from _pages_in_parallel(fetch, prefix, _divided(NameRange(), page, prefix))


def _pages_in_parallel(
    fetch: Callable[[NameRange], Page], prefix: str, waiting: list[NameRange]
) -> Iterator[Page]:
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        running: dict[Future[Page], NameRange] = {}
        while waiting or running:
            while waiting and len(running) < PARALLEL_REQUESTS:
                span = waiting.pop()
                running[pool.submit(fetch, span)] = span
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                span, page = running.pop(future), future.result()
                yield page
                if page.next_token and len(waiting) + len(running) < PARALLEL_REQUESTS:
                    waiting += _divided(span, page, prefix)
                elif page.next_token:
                    waiting.append(span._replace(token=page.next_token))


def _divided(span: NameRange, page: Page, prefix: str) -> list[NameRange]:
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
            ranges = map(NameRange, cuts, [*cuts[1:], span.end])
            return [NameRange(last, cuts[0], has_start=False), *ranges]
    return [span._replace(token=page.next_token)]


def prefix_of(name: str) -> str:
    """What the names in a folder start with."""
    return name.removesuffix("/") + "/" if name else ""
