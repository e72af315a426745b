"""Probes of our reader. The native engine's load no TensorFlow."""

from dataclasses import dataclass, replace
from typing import Any

from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.profiling.loaders.source import Remade
from tfrecord_kit.profiling.measuring.probe import Probe
from tfrecord_kit.reading.engines import train_arrays, train_batches, train_stages
from tfrecord_kit.reading.options import TrainBatchOptions


@dataclass(frozen=True, kw_only=True)
class ReaderSetup:
    """What is read, and how."""

    source: StoredDataset
    options: TrainBatchOptions
    as_tf_data: bool = False  # Even on the native engine.
    is_rewritten: bool = False  # Its images were stored again, in another form.

    def changed(self, **options: Any) -> "ReaderSetup":
        return replace(self, options=replace(self.options, **options))

    def probe(self) -> Probe:
        if self.options.engine == "native" and not self.as_tf_data:
            return Probe(dataset=_arrays(self.source, self.options))
        from tfrecord_kit.profiling.tf_data.probe import DatasetProbe

        return DatasetProbe(dataset=train_batches(self.source, self.options))


def stage_probes(source: StoredDataset, options: TrainBatchOptions) -> dict[str, Probe]:
    if options.engine == "native":
        cuts = _arrays(source, options).stages()
        return {name: Probe(dataset=Remade(start)) for name, start in cuts.items()}
    from tfrecord_kit.profiling.tf_data.probe import DatasetProbe

    return {name: DatasetProbe(dataset=cut) for name, cut in train_stages(source, options).items()}


def _arrays(source: StoredDataset, options: TrainBatchOptions) -> Any:
    if options.input_context is None:
        return train_arrays(source, options)
    from tfrecord_kit.reading.graph.hosts import share_in_strategy

    return train_arrays(source, options, share_in_strategy(options))
