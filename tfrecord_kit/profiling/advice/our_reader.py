"""Our reader, on the TFRecords that anyone's pipeline reads and at the size that it delivers."""

import glob
import os
import string
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from tfrecord_kit.profiling.advice.candidates import Evidence, ReaderBuilder
from tfrecord_kit.profiling.measuring.probe import Probe
from tfrecord_kit.profiling.results import ReaderComparison
from tfrecord_kit.profiling.tf_data.file_survey import survey_files
from tfrecord_kit.profiling.tf_data.nodes import Node, is_image
from tfrecord_kit.profiling.tf_data.probe import DatasetProbe
from tfrecord_kit.profiling.tf_data.workbench import Workbench
from tfrecord_kit.reading.image_dataset import open_dataset
from tfrecord_kit.reading.options import Shuffle

_SHORT_WINDOW_BYTES = 32_000_000  # A whole window would take most of the pass to read.
_OUR_WORK = ("Decode", "Resize", "ScaleAndTranslate", "ParseExample", "ParseSingleExample")
_NO_STEP = {"Placeholder", "Const", "Identity", "NoOp", "Cast"}
_NO_STEP |= {"Shape", "EnsureShape", "Reshape", "ExpandDims", "Squeeze"}


def our_reader_for(bench: Workbench, evidence: Evidence) -> ReaderBuilder | None:
    """Our reader in its place. None if it runs from a cache, or its batches have no one size."""
    nodes = list(bench.root.upstream())
    readers = [node for node in nodes if node.streams_files]
    specs = tf.nest.flatten(bench.root.dataset.element_spec)
    images = next((spec for spec in specs if is_image(spec) and spec.shape.rank == 4), None)
    if len(readers) != 1 or bench.is_idle(readers[0]) or images is None:
        return None
    files, (height, width, channels) = survey_files(readers[0]), images.shape[1:]
    is_records = any(
        "TFRecord" in name for name in (readers[0].label, *readers[0].graph_operations)
    )
    if not (files and is_records and height and width) or (channels or 0) > 4:
        return None
    batch_size = int(evidence.passes[bench.segments[-1].name].images_per_element)
    options: dict[str, Any] = {
        "batch_size": batch_size,
        "image_size": height if height == width else (height, width),
    }
    if images.dtype.is_floating:
        options["dtype"] = images.dtype.name

    leaves_out = tuple(_left_out(nodes[nodes.index(readers[0]) + 1 :]))

    def build(engine: str) -> tuple[ReaderComparison, Probe]:
        data = open_dataset(list(files.paths))
        split = [] if data.splits == ["train"] else [data.splits]
        keywords = {**options} if engine == "native" else {**options, "engine": engine}
        arguments = [*map(repr, split), *(f"{key}={value!r}" for key, value in keywords.items())]
        call = f"open_dataset({_spelled(files.paths, files.count)})"
        if "://" not in files.paths[0]:
            keywords["shuffle"] = Shuffle(window_bytes=_SHORT_WINDOW_BYTES)
        probe = DatasetProbe(dataset=data.train_batches(data.splits, **keywords))
        call = f"tfrecord_kit.{call}.train_batches({', '.join(arguments)})"
        return ReaderComparison(call=call, leaves_out=leaves_out), probe

    return build


def _spelled(paths: Sequence[str], count: int) -> str:
    """The files as a Python expression: a glob, a short list, or else a name to fill in."""
    if count == 1:
        return repr(paths[0])
    prefix = os.path.commonprefix(paths)  # noqa: RUF071
    # `paths` are only the first files of a long list, whose numbers may share more digits.
    for start in dict.fromkeys((prefix.rstrip(string.digits), prefix)):
        found = tf.io.gfile.glob(pattern := glob.escape(start) + "*")
        if len(found) == count and set(paths) <= set(found):
            return repr(pattern)
    return repr(list(paths)) if count <= 4 else "your_files"


def _left_out(nodes: Sequence[Node]) -> Iterator[str]:
    for node in nodes:
        if node.operation in ("filter", "flat_map", "interleave", "zip"):
            yield node.label
        elif node.operation == "map":
            others = {name for name in node.graph_operations if not name.startswith(_OUR_WORK)}
            if others - _NO_STEP:
                is_partly_ours = others != node.graph_operations
                rest = "what {} does besides parsing, decoding and resizing"
                yield rest.format(node.label) if is_partly_ours else node.label
