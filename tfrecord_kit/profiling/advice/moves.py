"""Moves work in anyone's pipeline to where there is less of it. A sample vouches for each move."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tfrecord_kit.profiling.advice.candidates import Candidate, Proposals
from tfrecord_kit.profiling.measuring.diagnosis import Diagnosis
from tfrecord_kit.profiling.results import Hint
from tfrecord_kit.profiling.tf_data import image_ops
from tfrecord_kit.profiling.tf_data.map_runs import MapRun, Rewrite, map_runs
from tfrecord_kit.profiling.tf_data.nodes import Node, image_specs, is_image, names_of
from tfrecord_kit.profiling.tf_data.retracing import Retraced, Rule, followed_by
from tfrecord_kit.profiling.tf_data.workbench import Workbench

_WORTH_TRYING = 0.15  # Of the time.
_SHRUNK = 0.8  # Of the pixels.
_MOST_CHECKS = 4
# Of an image's range: resampling in another order, mere rounding, and the least that is seen.
_RESAMPLED, _ROUNDED, _SAME = 0.04, 0.004, 1e-4
_SHRINKERS = ("Resize", "ScaleAndTranslate", "Slice", "StridedSlice", "CropAndResize")
_NEEDS_FLOATS = ("Adjust", "HSV", "Conv", "Resize", "ScaleAndTranslate", "Mean", "PyFunc")
_IN_PIXELS = "check any step in {} that is measured in pixels, such as a blur or noise"

_Moves = Iterator[tuple[Rewrite, Sequence[Node], dict[str, Any]]]
"""The forms of one move, the best first: the rewrite, the maps that it touches, and its words."""


def propose(bench: Workbench, diagnosis: Diagnosis) -> Proposals:
    def share(nodes: Sequence[Node]) -> float:
        return diagnosis.share(*(bench.segment_of[node].name for node in nodes))

    kinds: list[tuple[str, Callable[[MapRun], _Moves], float]] = [
        ("resize_first", _shrink_first, _RESAMPLED),
        ("decode_smaller", _decode_smaller, _RESAMPLED),
        ("decode_crop", _decode_crop, _ROUNDED),
        ("cast_later", _cast_later, _SAME),
    ]
    for run, (kind, forms, tolerance) in itertools.product(map_runs(bench), kinds):
        if share(run.nodes) < _WORTH_TRYING or not any(image_specs(n.dataset) for n in run.maps):
            continue
        try:
            if changed := run.changed_since_traced:
                text = f"No move of the work in {_listed(run.maps)} was tried, since "
                why = "does other work when it is called again, as a lambda in a loop does."
                yield Hint(kind=kind, text=f"{text}{changed[0].label} {why}")
                return
            for rewrite, nodes, words in itertools.islice(forms(run), _MOST_CHECKS):
                if share(nodes) >= _WORTH_TRYING and run.keeps_output(rewrite, tolerance=tolerance):
                    words |= {"functions": names_of(nodes), "share": share(nodes)}
                    yield Candidate(kind=kind, probe=bench.changed(run.edits(rewrite)), **words)
                    break
        except Exception as error:  # A function may refuse a second trace, in any way.
            text = f"No move of the work in {_listed(run.maps)} was tried, since tracing it again "
            yield Hint(kind=kind, text=f"{text}failed ({type(error).__name__}).")
            return


def _listed(nodes: Sequence[Node]) -> str:
    return " and ".join(node.label for node in nodes)


def _with_rules(*rules: tuple[Node, Rule]) -> Rewrite:
    return {
        node: [(node, Retraced(node.function, last=[r for owner, r in rules if owner is node]))]
        for node, _ in rules
    }


def _shrink_first(run: MapRun) -> _Moves:
    for node in run.maps:
        if any(name.startswith(_SHRINKERS) for name in node.graph_operations):
            yield from itertools.islice(_map_first(run, node), 2)
            yield from _resize_first(run, node)


def _map_first(run: MapRun, mover: Node) -> _Moves:
    """A map that shrinks the images goes ahead of the maps before it that keep their size."""
    earlier = list(run.nodes[: run.nodes.index(mover)])
    if not earlier or not image_specs(earlier[-1].dataset):
        return
    pixels = run.pixels_after(earlier[-1])
    if sum(run.pixels_after(mover)) > _SHRUNK * sum(pixels):
        return
    passed: list[Node] = []
    crops = image_ops.has_crop(run.graph(mover))
    while earlier and earlier[-1].operation == "map":
        if crops and image_ops.WARPS & earlier[-1].graph_operations:
            break  # The crop may be there to cut off the corners that a rotation fills in.
        if run.pixels_after(earlier[-2] if len(earlier) > 1 else None) != pixels:
            break
        passed.insert(0, earlier.pop())
    for nodes in (passed[start:] for start in range(len(passed))):
        first, last = nodes[0], nodes[-1]
        given, made = first.inputs[0].dataset, mover.dataset
        how = f"put {mover.label} before {first.label}"
        if (dtype := image_specs(given)[0].dtype) != image_specs(made)[0].dtype:
            how += f", and end it with a cast back to {dtype.name}"
        if (dtype := image_specs(made)[0].dtype) != image_specs(last.dataset)[0].dtype:
            how += f"; end {last.label} with a cast to {dtype.name}"
        rewrite = {node: [(node, node.function)] for node in nodes}
        rewrite[last] = [(last, _typed_like(made, last.function))]
        rewrite[first] = [(mover, _typed_like(given, mover.function)), *rewrite[first]]
        words = {
            "change": f"Move {mover.label} ahead of {_listed(nodes)}",
            "how": how,
            "cost": f"a smaller image to work on, so {_IN_PIXELS.format(_listed(nodes))}",
        }
        yield rewrite | {mover: []}, [mover, *nodes], words


def _typed_like(dataset: tf.data.Dataset, function: Any) -> Retraced:
    """The function, with its images cast as the dataset's are: a type implies a range."""

    def cast(member: Any, spec: Any) -> Any:
        return image_ops.cast_back(member, spec.dtype) if is_image(spec) else member

    return followed_by(
        function, lambda result: tf.nest.map_structure(cast, result, dataset.element_spec)
    )


def _image_out(run: MapRun, node: Node) -> tf.Tensor | None:
    return next(filter(is_image, run.graph(node).outputs), None)


def _resize_first(run: MapRun, owner: Node) -> _Moves:
    """A resize leaves the rest of its function behind, and goes to where the image starts."""
    if not (resize := image_ops.fixed_resize(run.graph(owner))):
        return
    size, position = image_ops.size_of(resize), run.maps.index(owner)
    if run.sides(owner, resize.inputs[0].name).prod(axis=1).mean() * _SHRUNK < size[0] * size[1]:
        return
    for index, node in enumerate(run.maps[: position + 1]):
        image = resize.inputs[0] if node is owner else _image_out(run, node)
        for start in image_ops.starts_of(image) if image is not None else ():
            if not image_ops.has_work_between(start, image):
                continue
            nodes, dtype = run.maps[index : position + 1], start.outputs[0].dtype
            place = "at its start" if start.type == "Placeholder" else f"right after {start.type}"
            how = f"in {node.label}, resize to {size[0]}x{size[1]} {place}"
            if dtype != tf.float32:
                how += f" and cast back to {dtype.name}; leave a cast to float32 in its old place"
            words = {
                "change": f"Do the resize of {owner.label} first"
                + ("" if node is owner else f", in {node.label}"),
                "how": how,
                "cost": f"a smaller image to work on, so {_IN_PIXELS.format(_listed(nodes))}",
            }
            rules = (node, image_ops.resizing_at(start, resize)), (owner, image_ops.without(resize))
            yield _with_rules(*rules), nodes, words


def _jpeg_decoder(run: MapRun) -> tuple[int, tf.Operation | None]:
    for index, node in enumerate(run.maps):
        if "DecodeAndCropJpeg" in node.graph_operations:
            break  # A whole decode beside it is what an earlier move left unused.
        if node.decodes_images:
            return index, image_ops.jpeg_decoder(run.graph(node))
    return 0, None


def _decode_smaller(run: MapRun) -> _Moves:
    index, decoder = _jpeg_decoder(run)
    for position in range(index, len(run.maps)) if decoder else ():
        node, owner = run.maps[index], run.maps[position]
        resize = image_ops.fixed_resize(run.graph(owner))
        image = resize.inputs[0] if resize else _image_out(run, owner)
        if image is None or image_ops.is_cropped(image):
            return
        if not (resize and decoder):
            continue
        size, nodes = image_ops.size_of(resize), run.maps[index : position + 1]
        room = (run.sides(node, decoder.outputs[0].name) / size).min()
        if ratio := next((ratio for ratio in (8, 4, 2) if ratio <= room), 0):
            smaller = Retraced(node.function, first=[image_ops.decoding_smaller(decoder, ratio)])
            words = {
                "change": f"Decode at 1/{ratio} of the size in {node.label}",
                "how": f"use tf.io.decode_jpeg(..., ratio={ratio})",
                "cost": f"a JPEG under {size[0] * ratio}x{size[1] * ratio} loses detail, and none "
                f"in a sample was; {_IN_PIXELS.format(_listed(nodes))}",
            }
            yield {node: [(node, smaller)]}, [node], words
        return


def _decode_crop(run: MapRun) -> _Moves:
    index, decoder = _jpeg_decoder(run)
    if not decoder:
        return
    nodes = run.maps[index : index + (1 if image_ops.crops_first(decoder) else 2)]
    node, cropper = nodes[0], nodes[-1]
    if cropper is node:
        function, joining = node.function, ""
        if not image_ops.crops_first(decoder):
            return
    elif any(image_ops.crops_first(each.op) for each in run.graph(cropper).inputs):
        crop, joining = Retraced(cropper.function), "join the two maps, "
        function = followed_by(node.function, lambda r: crop(*r) if type(r) is tuple else crop(r))
    else:
        return
    words = {
        "change": f"Decode only the crop in {_listed(nodes)}",
        "how": f"{joining}choose the box from tf.io.extract_jpeg_shape, and pass it to "
        "tf.io.decode_and_crop_jpeg",
        "cost": "every image must be a JPEG",
    }
    step = (node, Retraced(function, first=[image_ops.decoding_the_crop]))
    yield {cropper: [], node: [step]}, nodes, words


def _only_moves_pixels(node: Node) -> bool:
    return not any(word in name for name in node.graph_operations for word in _NEEDS_FLOATS)


def _cast_later(run: MapRun) -> _Moves:
    """A map's closing cast and scaling go after later steps, which then move fewer bytes."""
    for node in (node for node in run.maps if "Cast" in node.graph_operations):
        image = _image_out(run, node)
        if image is None or not (cast := image_ops.final_cast(image)):
            continue
        undo, redo = cast

        @tf.autograph.experimental.do_not_convert
        def to_float(*members: Any, redo: Any = redo) -> Any:
            flat = tf.nest.flatten(members)
            first = next(n for n, member in enumerate(flat) if is_image(member))
            flat[first] = redo(flat[first])
            packed = tf.nest.pack_sequence_as(members, flat)
            return packed if len(packed) > 1 else packed[0]

        start = run.nodes.index(node)
        movers = list(itertools.takewhile(_only_moves_pixels, run.nodes[start + 1 :]))
        for end in range(start + len(movers), start, -1):
            last = run.nodes[end]
            own = [(last, last.function)] if last.operation == "map" else []
            cost = "none; a sample came out the same"
            if passed := [each for each in run.nodes[start + 1 : end + 1] if each in run.maps]:
                cost = f"bytes for {_listed(passed)}, so check any step that does arithmetic on "
                cost += "pixels only now and then; a sample came out the same"
            words = {
                "change": f"Cast to float after {last.label}, not in {node.label}",
                "how": f"move the cast and the scaling that end {node.label} to a map of their "
                f"own after {last.label}",
                "cost": cost,
            }
            rewrite = {**_with_rules((node, undo)), last: [*own, (node, to_float)]}
            yield rewrite, run.nodes[start : end + 1], words
