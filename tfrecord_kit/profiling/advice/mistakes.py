"""The classic mistakes that show in a pipeline's shape. Those with a cure are tried elsewhere."""

from collections.abc import Iterator

import tensorflow as tf

from tfrecord_kit.common.text import format_bytes
from tfrecord_kit.profiling.advice.candidates import Evidence
from tfrecord_kit.profiling.results import Hint
from tfrecord_kit.profiling.tf_data.nodes import Node, image_specs
from tfrecord_kit.profiling.tf_data.segments import PLUMBING
from tfrecord_kit.profiling.tf_data.workbench import Workbench

ADD_PREFETCH = "end the pipeline with .prefetch(tf.data.AUTOTUNE)"


def spot(bench: Workbench, evidence: Evidence) -> Iterator[Hint]:
    for node in bench.root.upstream():
        if node.runs_python and not bench.is_idle(node):
            yield from _python(node, evidence.diagnosis.share(bench.segment_of[node].name))
        if node.operation == "cache":
            yield from _misplaced_cache(bench, node)
        if decoder := decoder_before(node):
            yield _shuffle_after_decoding(bench, node, decoder, evidence)
    if lacks_prefetch(bench.root) and evidence.target_rate is None:
        may_prefetch = any(
            node.operation in ("prefetch", "source") or "PrefetchDataset" in node.graph_operations
            for node in bench.root.upstream()
        )
        fault = "The last steps aren't prefetched" if may_prefetch else "Nothing prefetches"
        yield Hint(
            kind="no_prefetch",
            text=f"{fault}, which leaves it to tf.data's own tuning to overlap input with the "
            f"training step: {ADD_PREFETCH}. With a target rate or a model, the gain is measured.",
        )


def lacks_prefetch(root: Node) -> bool:
    while root.operation in PLUMBING:
        root = root.inputs[0]
    return root.operation not in ("prefetch", "pipeline", "source")  # The latter two are opaque.


def decoder_before(shuffle: Node) -> Node | None:
    """The map whose decoded images this shuffle holds. Behind a cache it holds no copies."""
    if shuffle.operation != "shuffle" or not image_specs(shuffle.dataset):
        return None
    node = shuffle
    while len(node.inputs) == 1 and node.operation != "cache":
        node = node.inputs[0]
        if node.decodes_images:
            return node
    return None


def _python(node: Node, share: float) -> Iterator[Hint]:
    if node.operation != "from_generator":
        yield Hint(
            kind="python_in_map",
            text=f"{node.label} calls Python, which runs one thread at a time unless it waits or "
            "is inside NumPy, and can't run on tf.data service or a TPU pod. Write it with "
            "TensorFlow operations, or do it once, when the data is written.",
        )
    elif share > 0.3:
        yield Hint(
            kind="generator",
            text=f"{node.label} makes one element at a time, in Python. Let it yield only paths "
            "or indices and do the work in a parallel map, or write the data to shards once.",
        )


def _misplaced_cache(bench: Workbench, cache: Node) -> Iterator[Hint]:
    before = list(cache.inputs[0].upstream())
    repeats = [n for n in before if n.operation == "repeat" and n.settings.get("count") != 1]
    if repeats:  # The epochs differ inside the cache, so nothing is frozen from one to the next.
        if cache.dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
            harm = "so it grows without end and is never read"
        elif not any(node.operation in ("take", "zip", "from_tensors") for node in before):
            harm = "so it stores every epoch anew"
        else:
            return
        yield Hint(
            kind="cache_after_repeat",
            text=f"cache() comes after repeat(), {harm}. Move the repeat after the cache.",
        )
        return
    if random := next((node for node in before if node.is_random), None):
        yield Hint(
            kind="cache_after_random",
            text=f"cache() comes after {random.label}, which is random, so every epoch sees the "
            "same draws. Move the cache before it.",
        )
    shuffles = [node for node in bench.root.upstream() if node.operation == "shuffle"]
    is_frozen = any(node in before and not bench.holds_file_names(node) for node in shuffles)
    if is_frozen and not any(cache in node.upstream() for node in shuffles):
        yield Hint(
            kind="cache_after_shuffle",
            text="cache() comes after the last shuffle, so every epoch has the same order. "
            "Shuffle after the cache.",
        )


def _shuffle_after_decoding(
    bench: Workbench, shuffle: Node, decoder: Node, evidence: Evidence
) -> Hint:
    segment, held = bench.segment_of[shuffle], ""
    if segment.node is shuffle and (memory := bench.cost_of_filling(segment, evidence.passes)[1]):
        held = f", about {format_bytes(memory)} of them"
    return Hint(
        kind="shuffle_after_decode",
        text=f"shuffle() comes after {decoder.label}, so its buffer holds decoded images{held}. "
        "Shuffle before decoding.",
    )
