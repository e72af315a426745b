import gzip
import hashlib
import inspect
import multiprocessing
import os
import random
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import google_crc32c
import pytest

from tests.support.gcs.messages import error_response
from tests.support.gcs.server import FAULTS
from tfrecord_kit.errors import OptionError, StorageError
from tfrecord_kit.storage import retries
from tfrecord_kit.storage.gcs import bucket as gcs_module
from tfrecord_kit.storage.gcs import client as gcs_client
from tfrecord_kit.storage.gcs.bucket import GcsStorage

storage = GcsStorage()
CHUNK = 256 << 10


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(gcs_module, "_UPLOAD_CHUNK_BYTES", CHUNK)


@pytest.fixture
def short_retries(monkeypatch):
    monkeypatch.setattr(retries, "_RETRY_SECONDS", 0.2)
    monkeypatch.setattr(retries, "_FIRST_CONTACT_SECONDS", 0.2)
    gcs_client.forget_connection()
    yield
    gcs_client.forget_connection()


def fail_every_other_request(server, fault):
    server.intercept = lambda _: fault if len(server.requests) % 2 else None


def test_listings_are_paged_and_leave_out_the_marks_of_empty_folders(gcs):
    files = [gcs.put(f"set/{folder}/{n}", b"x") for folder in "abc" for n in range(3)]
    gcs.put("set/", b"")
    gcs.put("set/empty/", b"")
    gcs.server.emulator.page_size = 3

    assert [entry.path for entry in storage.walk(gcs.path("set"))] == files
    assert gcs.server.count("list") == gcs.server.count() == 4
    folders = [entry.path for entry in storage.list_dir(gcs.path("set"))]
    assert folders == [gcs.path(f"set/{name}") for name in ("a", "b", "c", "empty")]
    storage.delete_tree(gcs.path("set"))
    assert gcs.names() == []


@pytest.mark.parametrize("page_size", [1, 2, 3, 5])
def test_a_listing_that_is_divided_gives_each_name_once(gcs, page_size):
    def word():
        return "".join(chance.choices("ab09é!", k=chance.randint(1, 3)))

    chance, folder = random.Random(page_size), "set"
    names = {"/".join(word() for _ in range(chance.randint(1, 3))) + "x" for _ in range(60)}
    files = sorted(gcs.put(f"{folder}/{name}", b"") for name in names)
    children = sorted({gcs.path(f"{folder}/{name.partition('/')[0]}") for name in names})
    gcs.server.emulator.page_size = page_size

    assert sorted(entry.path for entry in storage.walk(gcs.path(folder))) == files
    assert sorted(entry.path for entry in storage.list_dir(gcs.path(folder))) == children


@pytest.mark.parametrize(
    "name", ["img_{:07}.jpg".format, lambda n: hashlib.md5(b"%d" % n).hexdigest()]
)
def test_a_long_listing_is_many_short_chains_of_requests(gcs, name):
    files = sorted(gcs.put(f"set/{name(n)}", b"") for n in range(3000))
    gcs.server.emulator.page_size = 20

    assert sorted(entry.path for entry in storage.walk(gcs.path("set"))) == files
    chains = Counter(request.query.get("startOffset") for request in gcs.server.requests)
    assert max(chains.values()) <= 150 / 2
    assert chains.total() <= 150 * 2


def test_a_small_file_takes_one_request_each_way_and_has_its_checksum_listed(gcs):
    storage.write(gcs.path("file"), b"contents")
    (entry,) = storage.walk(gcs.url)
    storage.read_unchanged(entry)

    assert [request.kind for request in gcs.server.requests] == ["upload", "list", "read"]
    assert entry.crc32c == google_crc32c.value(b"contents")


def test_many_reads_are_in_flight_at_once(gcs):
    def wait_for_everyone(_request):
        everyone.wait()

    path = gcs.put("file", b"x")
    everyone = threading.Barrier(storage.parallel_requests, timeout=60)
    gcs.server.intercept = wait_for_everyone

    with ThreadPoolExecutor(everyone.parties) as pool:
        assert set(pool.map(storage.read, [path] * everyone.parties)) == {b"x"}
    assert not everyone.broken


@pytest.mark.parametrize("size", [3 * CHUNK, 3 * CHUNK + 1])
def test_a_large_file_is_sent_while_it_is_written_and_appears_at_the_end(gcs, small_chunks, size):
    data = os.urandom(size)

    with storage.writer(gcs.path("file")) as stream:
        for start in range(0, size, 50_000):
            stream.write(data[start : start + 50_000])
        assert stream.tell() == size
        assert gcs.server.count("upload") == 4
        assert gcs.names() == []

    assert gcs.get("file") == data


@pytest.mark.parametrize("fault", FAULTS)
def test_every_operation_survives_a_fault_on_each_of_its_requests(gcs, small_chunks, fault):
    data = os.urandom(2 * CHUNK + 5)
    fail_every_other_request(gcs.server, fault)

    storage.write(gcs.path("set/large"), data)
    assert storage.create(gcs.path("set/claim"), b"mine")
    assert not storage.create(gcs.path("set/claim"), b"mine")
    assert storage.read(gcs.path("set/large")) == data
    assert storage.read(gcs.path("set/large"), 7, CHUNK) == data[7 : 7 + CHUNK]
    assert [entry.size for entry in storage.walk(gcs.url)] == [4, len(data)]
    storage.delete_tree(gcs.path("set"))
    assert gcs.names() == []


@pytest.mark.parametrize("fault", [*FAULTS, "corrupt"])
def test_a_listed_file_is_read_whole_after_a_fault(gcs, fault):
    entry = storage.stat(gcs.put("file", b"contents"))
    gcs.server.intercept = lambda _: fault if gcs.server.count("read") <= 2 else None

    assert storage.read_unchanged(entry) == b"contents"


def test_bytes_damaged_on_the_way_are_sent_again(gcs):
    data = os.urandom(10_000)
    fail_every_other_request(gcs.server, "corrupt")

    storage.write(gcs.path("file"), data)

    assert storage.read(gcs.path("file")) == data
    assert gcs.server.count() == 4


def test_damage_that_persists_is_an_error_and_publishes_nothing(gcs, small_chunks):
    path = gcs.put("file", b"contents")
    gcs.server.intercept = lambda request: None if request.method == "POST" else "corrupt"

    with pytest.raises(StorageError, match=r"file: .*CRC32C"):
        storage.read(path)
    with pytest.raises(StorageError, match=r"large: .*CRC32C"):
        storage.write(gcs.path("large"), bytes(2 * CHUNK + 5))
    assert gcs.names() == ["file"]


def test_a_stream_never_mixes_two_generations(gcs):
    path = gcs.put("file", bytes(1 << 20))

    with storage.open(path) as stream:
        stream.read(10)
        gcs.put("file", b"\1" * (1 << 20))
        with pytest.raises(FileNotFoundError, match="Replaced while being read"):
            stream.read(1 << 19)


def test_a_stream_fetches_little_for_a_header_and_much_at_a_time_for_the_rest(gcs):
    with storage.open(gcs.put("file", bytes(5 << 20))) as stream:
        stream.read(12)
        assert sum(request.response_bytes for request in gcs.server.requests) < 300_000
        while stream.read(10_000):
            pass

    assert gcs.server.count("read") == 3


def test_an_object_uploaded_with_gzip_encoding_reads_like_the_original(gcs):
    text = b"path,label\n" * 100
    path = gcs.put("labels.csv", gzip.compress(text), contentEncoding="gzip")

    assert storage.read(path) == storage.open(path).read() == text
    assert storage.read_unchanged(storage.stat(path)) == text
    for offset in (5, 1094):  # The second lies past the end of the compressed bytes.
        assert (
            storage.read(path, offset, 5) == storage.read_image_range(path, offset, 5) == b"label"
        )
    assert (storage.read(path, 1094), storage.read(path, 1100, 5)) == (b"label\n", b"")
    assert [*storage.walk(gcs.url)] == [entry := storage.stat(path)]
    assert (entry.size, entry.crc32c) == (len(text), None)


def test_a_gzip_encoded_object_that_cannot_be_read_in_parts_is_explained(gcs, monkeypatch):
    monkeypatch.setattr(gcs_module, "_MOST_UNZIPPED_FOR_A_PART", 10)
    large = gcs.put("large.tar", gzip.compress(bytes(1000)), contentEncoding="gzip")

    assert storage.read(large, 0, 4) == bytes(4)
    with pytest.raises(StorageError, match=r"large.tar: .*\nUpload it again without --gzip-local"):
        storage.read(large, 500, 4)
    with pytest.raises(StorageError, match="can't be unzipped"):
        storage.read(gcs.put("plain", b"never compressed", contentEncoding="gzip"))


def test_a_requester_pays_bucket_names_its_variable_and_then_bills_each_request(gcs, monkeypatch):
    refusal = error_response(400, "Bucket is a requester pays bucket but no user project provided.")
    gcs.server.intercept = lambda r: None if r.query.get("userProject") == "mine" else refusal
    path = gcs.put("a/file", b"data")
    with pytest.raises(StorageError, match=r"readers pay.*\n.*set GOOGLE_CLOUD_QUOTA_PROJECT"):
        storage.read(path)

    monkeypatch.setenv("GOOGLE_CLOUD_QUOTA_PROJECT", "mine")
    gcs.server.requests.clear()
    (entry,) = storage.walk(gcs.url)
    assert storage.read(path) == storage.read_unchanged(entry) == storage.open(path).read()
    assert storage.read_image_range(path, 1, 2) == b"at"
    storage.write(gcs.path("a/new"), b"new")
    storage.copy(path, gcs.path("a/copy"))
    storage.delete_tree(gcs.path("a"))

    assert gcs.names() == []
    assert 400 not in {request.status for request in gcs.server.requests}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_makes_its_own_connection(gcs):
    def read_in_child():
        assert gcs_client.connection() is not parents
        assert storage.read(path) == b"x"

    path, parents = gcs.put("file", b"x"), gcs_client.connection()
    child = multiprocessing.get_context("fork").Process(target=read_in_child, daemon=True)
    with inspect.getclosurevars(gcs_client.connection).nonlocals["connecting"]:
        child.start()
    child.join(60)

    assert child.exitcode == 0
    assert gcs_client.connection() is parents


OPERATIONS = {
    "stat": storage.stat,
    "list": lambda path: list(storage.list_dir(path)),
    "read": storage.read,
    "open": storage.open,
    "write": lambda path: storage.write(path, b"x"),
    "stream": lambda path: storage.write(path, bytes(2 * CHUNK)),
    "create": lambda path: storage.create(path, b"x"),
    "delete": storage.delete,
}


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize(
    ("status", "message"),
    [
        (None, r"no such bucket\.\nCheck its spelling"),
        (401, r"no Google credentials .*\nRun `gcloud auth application-default login`"),
        (403, r"no permission to .*\nAsk for the role roles/storage\.object"),
    ],
)
def test_a_refusal_is_explained_without_retrying(gcs, small_chunks, operation, status, message):
    gcs.server.intercept = lambda _: status

    with pytest.raises(StorageError, match=f"gs://misspelt/set: .*{message}"):
        OPERATIONS[operation]("gs://misspelt/set")
    assert gcs.server.count() == 1


def test_an_outage_ends_in_an_error_that_says_to_run_again(gcs, short_retries):
    gcs.server.fail(1, [503])

    with pytest.raises(StorageError, match=r"keeps failing \(503.*\nRun the same command again"):
        storage.read(gcs.path("file"))


def test_no_network_is_said_so(gcs, short_retries, monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        port = not_listening.getsockname()[1]
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")

        with pytest.raises(StorageError, match="GCS can't be reached"):
            storage.stat(gcs.path("file"))


@pytest.mark.parametrize("path", ["gs://", "gs:///set", "gs://My Bucket/set", "gs://b/\udcff"])
def test_a_path_that_gcs_cannot_have_is_refused_before_any_request(gcs, path):
    with pytest.raises(OptionError, match="not a GCS path"):
        storage.stat(path)
    assert gcs.server.count() == 0


def test_an_error_that_is_cut_off_is_asked_for_again(gcs):
    path, faults = gcs.path("absent"), iter(["cut"])
    gcs.server.intercept = lambda request: next(faults, None)

    with pytest.raises(FileNotFoundError):
        storage.read(path)
