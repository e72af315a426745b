"""The results of `tfrk inspect` and `tfrk adopt`, for people."""

from typing import Any

from tfrecord_kit.cli.output import show, show_table
from tfrecord_kit.common.text import format_bytes, plural

_MAX_CLASS_ROWS, _MAX_VALUES = 30, 8


def show_summary(summary: dict[str, Any]) -> None:
    show(summary["path"])
    for title, fact in _facts(summary).items():
        show(f"  {title + ':':<13}{fact}")
    show()
    show_table(
        ["split", "examples", "shards", "size", "shard size"],
        [
            [
                name,
                split["num_examples"],
                split["num_shards"],
                format_bytes(split["num_bytes"]),
                _span([format_bytes(size) for size in split["shard_bytes"]]),
            ]
            for name, split in summary["splits"].items()
        ],
    )
    if summary["classes"]:
        noun = "tag" if summary["task"] == "multilabel" else "class"
        _show_classes(summary["classes"], summary["splits"], noun, summary["unit"])
    for title in ("target", "column"):
        if values := summary[title + "s"]:
            _show_values(title, values)
    if summary["features"]:
        _show_features(summary["features"], summary["splits"])


def show_record(record: dict[str, Any]) -> None:
    show(f"{record['shard']}: record {record['record']} at byte {record['offset']}")
    for key, values in record["features"].items():
        show(f"  {key}: {_values(values)}")
    for key, steps in record["feature_lists"].items():
        show(f"  {key}: {plural(len(steps), 'step')}: {_some([f'[{_values(s)}]' for s in steps])}")


def _facts(summary: dict[str, Any]) -> dict[str, str]:
    manifest, images, keys = summary["manifest"], summary["images"], summary["keys"]
    facts = {"manifest": "none"}
    if manifest:
        counts = (f"{manifest[word]:,} {word}" for word in ("written", "rejected", "ignored"))
        facts["manifest"] = f"{manifest['name']}, build {manifest['build']}: {', '.join(counts)}"
    if summary["task"] != "classification":
        facts["task"] = summary["task"]
    if summary["max_boxes"] is not None:
        facts["boxes"] = f"up to {summary['max_boxes']:,} in an image"
    if summary["compression"]:
        facts["compression"] = summary["compression"]
    if keys and (not manifest or any(role != key for role, key in keys.items())):
        facts["keys"] = ", ".join(f"{role} in {key!r}" for role, key in keys.items() if key)
    if images:
        formats = images["formats"].items()
        facts["images"] = ", ".join(f"{count:,} {name}" for name, count in formats)
    if images and images["height"]:
        sample = f" (in the first {images['sampled']})" if images["sampled"] else ""
        facts["image size"] = (
            f"{_span(images['height'])} high, {_span(images['width'])} wide{sample}"
        )
    return facts


def _show_classes(classes: list[str], splits: dict[str, Any], noun: str, unit: str | None) -> None:
    """Counts examples, or the objects or pixels that `unit` names."""
    key = "class_totals" if unit else "class_counts"
    columns = [split[key] or [0] * len(classes) for split in splits.values()]
    totals = [sum(counts) for counts in zip(*columns, strict=True)]
    labelled = sum(split["num_examples"] - split["unlabelled"] for split in splits.values())
    labels, everything = list(range(len(classes))), max(1, sum(totals) if unit else labelled)
    if len(labels) > _MAX_CLASS_ROWS:
        labels.sort(key=lambda label: -totals[label])
        labels = labels[: _MAX_CLASS_ROWS // 3] + labels[-_MAX_CLASS_ROWS // 3 :]
    rows = [
        [str(n), classes[n], *(column[n] for column in columns), f"{totals[n] / everything:.1%}"]
        for n in labels
    ]
    for row, n in zip(rows, labels, strict=True) if unit else ():
        row.append(sum(split["class_counts"][n] for split in splits.values()))
    if any(unlabelled := [split["unlabelled"] for split in splits.values()]):
        rows.append(["-1", "(images with no label)" if unit else "(no label)", *unlabelled, ""])
    titles = (
        [*(f"{name} {unit}s" for name in splits), "share", "images"] if unit else [*splits, "share"]
    )
    show()
    show_table(
        ["label", noun, *titles], [[*row, ""][: 2 + len(titles)] for row in rows], align="><"
    )
    if len(labels) < len(classes):
        show(f"Those are the largest and smallest of {len(classes):,} classes; --json has all.")


def _show_values(title: str, values: dict[str, Any]) -> None:
    rows = [
        [
            name,
            facts.get("dtype", "float32")
            + (f" {list(facts['shape'])}" if facts.get("shape") else ""),
            _some(facts.get("categories", ()))
            or _span([f"{n:g}" if isinstance(n, float) else n for n in facts["range"] or ()]),
            f"{facts['missing']:,} of {facts['examined']:,}",
        ]
        for name, facts in values.items()
    ]
    show()
    show_table([title, "type", "range", "missing"], rows, align="<<<")


def _show_features(features: list[dict[str, Any]], splits: dict[str, Any]) -> None:
    total = max(
        sum(split["num_examples"] for split in splits.values()),
        *(feature["present"] for feature in features),
    )
    show()
    show_table(
        ["feature", "type", "length", "present"],
        [
            [
                feature["key"],
                feature["type"],
                (f"{_span(feature['steps'])} steps of " if feature["steps"] else "")
                + _span(feature["length"]),
                "always" if feature["present"] == total else f"{feature['present']:,} of {total:,}",
            ]
            for feature in features
        ],
        align="<<",
    )


def _span(ends: list[Any]) -> str:
    return " to ".join(map(str, dict.fromkeys(ends)))


def _values(values: list[Any]) -> str:
    return _some([_value(value) for value in values[:_MAX_VALUES]], len(values)) or "(empty)"


def _some(texts: list[str], count: int = 0) -> str:
    count = count or len(texts)
    return ", ".join(texts[:_MAX_VALUES]) + (f", ... {count:,} in all" * (count > _MAX_VALUES))


def _value(value: Any) -> str:
    if not isinstance(value, dict):
        return repr(value)
    size = format_bytes(value["bytes"])
    if "format" in value:
        return f"<{value['format']}, {value['height']}x{value['width']}, {size}>"
    return f"<{size}, starting {value['start']}>"
