"""Pictures of a score, as PNG bytes. Matplotlib's global state is left alone."""

import io
import math
import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfrecord_kit.common.text import printable
from trainers.scoring.metrics import ratio
from trainers.scoring.scores import ClassScore, GridImage, NumberScore, TagScore

_MOST_CLASSES = 30
_MOST_TARGETS = 9
_MOST_POINTS = 5000
_LONGEST_NAME = 20
_GRID_COLUMNS = 6
_ERROR_COLOUR = "#ff0000"


def draw_confusion(score: ClassScore) -> bytes:
    confusion, classes = score.confusion, score.names
    errors: Counter[int] = Counter(dict.fromkeys(range(len(classes)), 0))
    for (label, predicted), count in confusion.items():
        if label != predicted:
            errors.update({label: count, predicted: count})
    shown = sorted(label for label, _ in errors.most_common(_MOST_CLASSES))
    counts = np.array([[confusion[label, predicted] for predicted in shown] for label in shown])
    names = [_short(classes[label]) for label in shown]

    side = 4 + 0.3 * len(shown)
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(counts, cmap="Blues", vmin=0)
    axes.set_xticks(range(len(shown)), names, rotation=45, ha="right", parse_math=False)
    axes.set_yticks(range(len(shown)), names, parse_math=False)
    part = f"the {len(shown)} most confused classes" if len(shown) < len(classes) else "confusion"
    axes.set(xlabel="predicted", ylabel="true", title=part)
    for row, column in np.argwhere(counts):
        colour = "white" if counts[row, column] > counts.max() / 2 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=8)
    return as_png(figure)


def draw_tags(score: TagScore) -> bytes:
    shown = sorted(np.argsort(score.f1s, kind="stable")[:_MOST_CLASSES])
    figure = Figure(figsize=(7, 2 + 0.35 * len(shown)), layout="constrained")
    axes, rows = figure.subplots(), np.arange(len(shown))
    axes.barh(
        rows - 0.2,
        ratio(score.true_positives, score.predicted_positives)[shown],
        0.4,
        label="precision",
    )
    axes.barh(rows + 0.2, score.recalls[shown], 0.4, label="recall")
    names = [f"{_short(score.names[tag])} ({score.positives[tag]:,})" for tag in shown]
    axes.set_yticks(rows, names, parse_math=False)
    part = f"the {len(shown)} tags with the lowest F1" if len(shown) < len(score.names) else "tags"
    axes.set(title=part, xlim=(0, 1), ylim=(len(shown) - 0.5, -0.5))
    figure.legend(loc="outside lower center", ncols=2)
    return as_png(figure)


def draw_scatter(score: NumberScore) -> bytes:
    labels, predictions = score.pairs()[:, :: math.ceil(score.examples / _MOST_POINTS)]
    figure, panels = new_panels(min(len(score.names), _MOST_TARGETS))
    for n, axes in enumerate(panels):
        axes.scatter(labels[:, n], predictions[:, n], s=8, alpha=0.5)
        axes.axline((labels[0, n], labels[0, n]), slope=1, color="grey", linestyle=":")
        axes.set(xlabel="true", ylabel="predicted")
        axes.set_title(_short(score.names[n]), parse_math=False)
    return as_png(figure)


def draw_predictions(sample: Sequence[GridImage]) -> bytes:
    rows = max(1, math.ceil(len(sample) / _GRID_COLUMNS))
    figure = Figure(figsize=(2 * _GRID_COLUMNS, 2.4 * rows))
    figure.subplots_adjust(left=0.01, right=0.99, bottom=0.01, top=1 - 0.2 / rows, hspace=0.28)
    for place, shown in enumerate(sample, start=1):
        axes = figure.add_subplot(rows, _GRID_COLUMNS, place)
        axes.imshow(np.broadcast_to(shown.image, (*shown.image.shape[:2], 3)))
        axes.set_axis_off()
        title, colour = _short(shown.predicted or "no tags"), "black"
        if shown.label is not None:
            title += f"\nshould be {_short(shown.label or 'no tags')}"
        if shown.is_wrong:
            colour = _ERROR_COLOUR
        axes.set_title(title, color=colour, size=10, parse_math=False)
    return as_png(figure)


def new_panels(count: int) -> tuple[Figure, list[Axes]]:
    columns = min(count, 3)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(4.5 * columns, 4 * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, n + 1) for n in range(count)]


def _short(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def as_png(figure: Figure) -> bytes:
    stream = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(stream, format="png", dpi=100)
    return stream.getvalue()
