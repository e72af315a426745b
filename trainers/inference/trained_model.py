"""A finished run's model on the devices, and what it predicts for a dataset or for image files."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from tfrecord_kit.common.checks import whole_number
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import DataError, OptionError, option
from trainers.backends.choice import start_backend
from trainers.backends.interface import Array, Predictor
from trainers.inference import prediction_inputs
from trainers.inference.matching import Matcher
from trainers.inference.prediction_inputs import InputBatch
from trainers.inference.views import Views
from trainers.networks import own_models
from trainers.networks.building import load_weights
from trainers.networks.files import load_keras_file
from trainers.networks.signature import IMAGE
from trainers.options import Hardware
from trainers.planning.planner import check_batch_divides
from trainers.planning.splits import Names, count_examples
from trainers.recipes import name_of
from trainers.run import run_folder
from trainers.run.fingerprints import fingerprint_of
from trainers.run.reporting import Reporter, graph_remark
from trainers.run.run_folder import RunFolder
from trainers.scoring.prediction import Prediction
from trainers.tasks import TASKS

Rows = Iterator[tuple[Prediction, str | None]]  # With the true label, where there is one.

_GIVE_THE_SAME_MODEL = "Give the model that the run trained."


class TrainedModel:
    def __init__(
        self,
        run: str | os.PathLike[str],
        hardware: Hardware,
        *,
        batch_size: int | None,
        best: bool,
        tta: int,
        builder: Any,
        progress: bool,
    ) -> None:
        if batch_size is not None:
            batch_size = whole_number("batch_size", batch_size, most=2**31 - 1)
        self.folder, self._reporter = RunFolder(os.fspath(run)), Reporter(progress)
        self.run, self._builder = self.folder.finished_run(), builder
        self._settings = settings = self.run.settings
        self._signature = settings.signature(self.run.preprocessing.channels)
        if best and not settings.monitor:
            raise OptionError(
                f"{self.folder.path}: the run kept no best epoch. Leave {option('best', True)} "
                f"out, or train with {option('monitor')}."
            )
        if best and self.folder.found_no_best_epoch():
            raise OptionError(
                f"{self.folder.path}: the run has no best epoch, because {settings.monitor} had "
                f"no value in any epoch. Leave {option('best', True)} out, or train again with "
                f"{option('monitor', 'val_loss')}."
            )
        self._path = self.folder.file(run_folder.BEST if best else run_folder.MODEL)
        self._views = Views(settings, whole_number("tta", tta))
        if self._views.left_out:
            self._reporter.say(f"{option('tta')} leaves out {', '.join(self._views.left_out)}.")
        self.score = TASKS[settings.task].score(settings.outputs)
        self.backend = start_backend(hardware, alone=True)
        self.engine, why_graph = self.backend.engine(None, ())
        self._reporter.say(graph_remark(why_graph))
        self._replicas = replicas = self.backend.devices.replicas
        self._batch_size = batch_size or replicas * math.ceil(settings.batch_size / replicas)
        check_batch_divides(self._batch_size, self.backend.devices)

    def on_dataset(
        self, data: StoredDataset, splits: Names, *, scores: bool, left_out: Mapping[str, Array]
    ) -> Rows:
        matcher = Matcher(data, splits, self._settings, self.folder.path, scores=scores)
        batches = prediction_inputs.dataset_batches(
            data,
            splits,
            self.run,
            self._batch_size,
            self.engine,
            left_out,
            with_labels=matcher.has_labels,
        )
        with self.backend.faults_explained(data):
            total = count_examples(data, splits) - sum(map(np.count_nonzero, left_out.values()))
            yield from self._through(map(matcher.matched, batches), total, scores=scores)

    def on_files(self, paths: Sequence[str]) -> Rows:
        if columns := ",".join(self._settings.columns):
            raise OptionError(
                f"{self.folder.path}: the model takes columns, which image files lack. Shard them "
                f"with {option('labels')} {option('columns', columns)}, and give that dataset."
            )
        files = prediction_inputs.image_files(paths)
        self._batch_size = min(self._batch_size, self._replicas * max(len(files), 1))
        batches = prediction_inputs.file_batches(files, self.run, self._batch_size, self.engine)
        with self.backend.faults_explained(None):
            yield from self._through(batches, len(files), scores=False)

    def _through(self, batches: Iterator[InputBatch], total: int, *, scores: bool) -> Rows:
        with self.backend.scope():
            network = self._network()
        if self._builder is not None:
            self._check_same_model(network)
        predictor, score = self.backend.predictor(network), self.score
        with self._reporter.bar("Predicting", total) as bar:
            for batch in batches:
                logits, labels = self._logits(predictor, batch), batch.labels
                if labels is None:
                    labels = np.full_like(score.predicted(logits), score.missing, float)
                if scores:
                    score.add(labels, logits)
                score.show(batch.images, labels, logits)
                bar.advance(len(logits))
                found = zip(logits, score.texts(labels), strict=True)
                for place, name in enumerate(batch.ids):
                    if place in batch.rejects:
                        yield Prediction(id=name, rejected=batch.rejects[place]), None
                    else:
                        row, label = next(found)
                        yield score.prediction(name, row), label

    def _network(self) -> keras.Model:
        signature = self._signature
        if self._builder is not None:
            name = name_of(self._builder)
            own = own_models.build_own(own_models.find_model(self._builder), name, signature)
            load_weights(own.model, self._path, name, fix=_GIVE_THE_SAME_MODEL)
            return own.adapted
        fix = f"If it has layers of your own, add {option('model', 'FILE.py:function')}."
        model = load_keras_file(self._path, fix=fix if self._settings.architecture else None)
        try:
            return own_models.adapt(model, self._path, signature)
        except DataError as error:
            raise DataError(
                f"{self._path}: this isn't the model that run.json describes. Restore it."
            ) from error

    def _check_same_model(self, network: keras.Model) -> None:
        if trained := self.run.fingerprint:
            given = fingerprint_of(network, self._signature, self.backend, self._batch_size)
            if change := given.change_from(trained):
                raise DataError(
                    f"{name_of(self._builder)} has changed since {self.folder.path} was trained: "
                    f"{change}. {_GIVE_THE_SAME_MODEL}"
                )

    def _logits(self, predictor: Predictor, batch: InputBatch) -> Array:
        count = len(batch.images)
        if not count:
            return np.empty((0, len(self._settings.outputs)))

        def padded(rows: Array) -> Array:
            """The rows of a full batch, so that one static shape serves all."""
            return np.pad(rows, [(0, self._batch_size - count), *[(0, 0)] * (rows.ndim - 1)])

        views = []
        for images in self._views.of(batch.images):
            inputs = {IMAGE: images, **batch.columns} if batch.columns else images
            views.append(predictor.logits(keras.tree.map_structure(padded, inputs))[:count])
        return views[0] if len(views) == 1 else self.score.averaged(np.stack(views))
