"""Predictions as the rows of a CSV file."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from tfrecord_kit.common.csv_text import as_text, csv_line, formula_warnings
from trainers.scoring.prediction import Prediction
from trainers.tasks import TASKS


@dataclass(frozen=True)
class PredictionTable:
    names: Sequence[str]  # Of the classes, tags or targets.
    task: str = "classification"
    with_labels: bool = False

    @property
    def _verdict_columns(self) -> tuple[str, ...]:
        return TASKS[self.task].verdicts[:1]

    def header(self) -> bytes:
        """The first line. No two headings are alike, even if a class is called `id`."""
        first, last = ["id", *self._verdict_columns], ["label"] * self.with_labels
        headings, taken = [], {*first, *last, *self.names}
        for name in self.names:
            heading = as_text(name)
            if heading in first + last or heading != name:
                while heading in taken:
                    heading += "_"
                taken.add(heading)
            headings.append(heading)
        return csv_line(first + headings + last)

    def row(self, prediction: Prediction, label: str | None) -> bytes:
        numbers = [""] * len(self.names)
        if prediction.probabilities is not None:
            numbers = [f"{share:.6g}" for share in prediction.probabilities]
        elif prediction.values is not None:
            numbers = list(map(str, prediction.values))
        verdict = [verdict_of(prediction)] * len(self._verdict_columns)
        label = TASKS[self.task].unlabelled_cell if label is None else label
        return csv_line([prediction.id, *verdict, *numbers, *[label] * self.with_labels])

    def warnings(
        self, path: str | os.PathLike[str], rows: Iterable[tuple[Prediction, str | None]]
    ) -> list[str]:
        texts = (
            text
            for each, label in rows
            for text in (each.id, verdict_of(each), (self.with_labels and label) or "")
        )
        return formula_warnings(os.fspath(path), chain(self.names, texts))


def verdict_of(prediction: Prediction) -> str:
    return prediction.class_name or "|".join(prediction.tags or ())
