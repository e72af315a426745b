"""What a run stores about itself. `run_format` writes it as JSON, and reads it back."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from tfrecord_kit import Shuffle
from trainers.networks.signature import InputColumn, Scales, Signature
from trainers.recipes import Schedule
from trainers.run.fingerprints import Fingerprint
from trainers.run.stored_steps import StoredStep
from trainers.scoring.metrics import LOWER_IS_BETTER
from trainers.tasks import TASKS

FORMAT_VERSION = 3


@dataclass(frozen=True, kw_only=True)
class Settings:
    """All that decides the weights that a run ends with. Devices and loops don't."""

    model: str
    backbone: str | None  # A file is known by its checksum.
    weights: str
    data_build: str
    classes: tuple[str, ...]
    train_split: tuple[str, ...]
    val_split: tuple[str, ...]
    image_size: tuple[int, int]
    batch_size: int
    epochs: int
    steps_per_epoch: int
    lr: Schedule
    augment: tuple[StoredStep, ...]
    augment_on: str
    seed: int
    shuffle: Shuffle  # With each default filled in, where the data has an index.
    precision: str
    task: str
    targets: tuple[str, ...] = ()
    columns: dict[str, InputColumn] = field(default_factory=dict)
    scales: Scales = field(default_factory=Scales)
    architecture: str | None = None  # Of a user's own model.
    optimizer: str | None = None  # None for Adam.
    class_weights: str | None = None
    balance: float = 0.0
    label_smoothing: float = 0.0
    weight_decay: float = 0.0
    monitor: str | None = None
    patience: int | None = None
    # The training batches on which batch normalisation is measured. With 0, its averages stand.
    normalisation_batches: int

    def __post_init__(self) -> None:
        if self.task not in TASKS:
            raise ValueError(f"the task can't be {self.task!r}")

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the logits."""
        return self.targets or self.classes

    def signature(self, channels: int) -> Signature:
        return Signature((*self.image_size, channels), len(self.outputs), self.columns, self.scales)

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def differences_from(self, earlier: "Settings") -> dict[str, tuple[Any, Any]]:
        # The scales follow from the rest, and an own model is the same under any name or path.
        unimportant = {"scales", *["model"] * bool(self.architecture and earlier.architecture)}
        names = (setting.name for setting in fields(self) if setting.name not in unimportant)
        pairs = {name: (getattr(earlier, name), getattr(self, name)) for name in names}
        return {name: (was, now) for name, (was, now) in pairs.items() if was != now}


@dataclass(kw_only=True)
class EpochTotals:
    """The sums of the epoch under way. A process's first step compiles, so it isn't timed."""

    loss: float = 0.0
    accuracy: float = 0.0
    timed_images: int = 0
    seconds: float = 0.0
    seconds_waited: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Epoch:
    epoch: int
    loss: float
    accuracy: float | None
    val_loss: float | None = None
    val_accuracy: float | None = None
    val_balanced_accuracy: float | None = None
    val_auc: float | None = None
    val_f1: float | None = None
    val_mae: float | None = None
    val_rmse: float | None = None
    lr: float
    images_per_s: float | None
    timed_images: int
    seconds: float
    seconds_waited: float


@dataclass(kw_only=True)
class RunState:
    """A checkpoint's state.json. With the settings, `step` gives the place in the data."""

    settings: Settings
    left_to_recipe: tuple[str, ...] = ()  # The options that the first command didn't give.
    step: int = 0
    totals: EpochTotals = field(default_factory=EpochTotals)
    history: tuple[Epoch, ...] = ()
    fingerprint: Fingerprint | None = None  # Of a model that the user's code builds.

    @property
    def best_epoch(self) -> int | None:
        """The first epoch with the best figure. It follows from the history, so it resumes."""
        if (monitor := self.settings.monitor) is None:
            return None
        figures = {epoch.epoch: getattr(epoch, monitor) for epoch in self.history}
        measured = [number for number, figure in figures.items() if figure is not None]
        best = min if monitor in LOWER_IS_BETTER else max
        return best(measured, key=figures.__getitem__, default=None)

    @property
    def is_out_of_patience(self) -> bool:
        patience, best = self.settings.patience, self.best_epoch
        return bool(patience and best and len(self.history) - best >= patience)


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """What sharding, and then evaluation, did to an image file on its way to the model."""

    resize: tuple[int, int] | None
    short_side: int | None
    encoding: Literal["jpeg", "png", "raw"] | None
    quality: int | None
    stretch: bool = False
    value_range: tuple[float, ...] | None = None  # As in the dataset's manifest.
    channels: int
    crop_fraction: float


@dataclass(frozen=True, kw_only=True)
class FinishedRun:
    """run.json: what it takes to use model.keras."""

    settings: Settings
    preprocessing: Preprocessing
    fingerprint: Fingerprint | None = None
    format_version: int = FORMAT_VERSION

    @property
    def is_from_earlier_release(self) -> bool:
        """Whether it may lack what `evaluate` needs for its checks."""
        return self.format_version < 3
