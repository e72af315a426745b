"""`tfrk profile`: what limits an input pipeline, and what would help."""

from __future__ import annotations

import contextlib
import gc
import os
import shutil
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from tfrecord_kit.cli.help_pages import SectionedCommand, examples
from tfrecord_kit.cli.key_options import key_options
from tfrecord_kit.cli.loading import load_tensorflow, tensorflow_hushed
from tfrecord_kit.cli.mixture_argument import data_argument
from tfrecord_kit.cli.output import json_option, remark, show_json
from tfrecord_kit.cli.training.flags import NAMES, load_trainers
from tfrecord_kit.common.deadline import OverdueError, within
from tfrecord_kit.errors import DataError, OptionError

if TYPE_CHECKING:
    from tfrecord_kit.profiling.session import UntimedModel

_SECONDS, _SECONDS_WITH_MODEL = 30, 60
_IMPORT_SECONDS = 120


def _above_zero(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError(f"{text} is not a number above 0.")
    return float(text)


@click.command(
    cls=SectionedCommand,
    sections={
        "How DATA is read": (
            "--batch-size --image-size --augment --split --cache --engine --parallelism "
            "--image-key --label-key"
        ),
        "Your own pipeline": "--pipeline --arg",
        "The speed that you need": "--model --target-rate --fail-under",
        "The report": "--seconds --advice --html",
    },
    epilog=examples(
        "tfrk profile out/photos --augment flip,saturation --target-rate 4000",
        "tfrk profile --pipeline train.py:make_dataset --arg batch_size=64",
    ),
)
@data_argument(required=False)
@click.option(
    "--pipeline", metavar="FILE.py:FUNCTION", help="The function that builds it, in place of DATA."
)
@click.option(
    "--arg",
    "arguments",
    metavar="KEY=VALUE",
    multiple=True,
    help="An argument for that function. Repeat it for more.",
)
@click.option(
    "--batch-size", type=click.IntRange(1), metavar="N", help="Images in a batch.  [default: 128]"
)
@click.option(
    "--image-size", metavar="N|HxW", help="The size to scale to.  [default: as stored, else 224]"
)
@click.option("--augment", **NAMES, help="Random changes to the images, such as flip,saturation.")
@click.option("--split", **NAMES, help="The splits to read, with commas.  [default: train]")
@click.option(
    "--cache",
    type=click.Choice(["encoded", "decoded"]),
    help="Keep the images in memory, in this form.",
)
@click.option(
    "--parallelism",
    type=click.IntRange(1),
    metavar="N",
    help="The number of threads.  [default: all cores]",
)
@click.option(
    "--engine",
    type=click.Choice(["graph", "native"]),
    help="Read with TensorFlow's ops, or with our threads.  [default: native if it can run]",
)
@key_options
@click.option(
    "--model", metavar="NAME|FILE.keras", help="Say whether this model would wait for input."
)
@click.option(
    "--target-rate",
    type=_above_zero,
    metavar="N",
    help="Say whether the input reaches N images a second.",
)
@click.option(
    "--fail-under",
    type=_above_zero,
    metavar="N",
    help="Exit with status 1 below N images a second.",
)
@click.option(
    "--seconds",
    type=_above_zero,
    metavar="N",
    help="The time for the run, after its imports.  [default: 30; with --model, 60]",
)
@click.option("--advice/--no-advice", default=True, help="Try changes, and measure their gain.")
@click.option("--html", metavar="OUT", help="Also write a page with charts.")
@json_option
def profile(
    data: str | dict[str, float] | None,
    pipeline: str | None,
    arguments: tuple[str, ...],
    model: str | None,
    target_rate: float | None,
    fail_under: float | None,
    seconds: float | None,
    advice: bool,
    html: str | None,
    as_json: bool,
    **reader_flags: Any,
) -> None:
    """Name the stage that limits the input pipeline, and measure what would help.

    DATA is a dataset or anyone's image records, local or in a bucket, and is read as for training.
    For a mixture, give each dataset as PATH=WEIGHT.
    For a pipeline of your own, give --pipeline: tf.data, a DataLoader, or any iterable of batches.
    """
    seconds = seconds or (_SECONDS_WITH_MODEL if model else _SECONDS)
    options = {name: value for name, value in reader_flags.items() if value is not None}
    _check_usage(data, pipeline, arguments, options)
    if model and target_rate:
        raise OptionError("--model and --target-rate both set the target. Give only one.")
    if html and os.path.isdir(html):
        raise OptionError(f"{html}: --html needs the name of a file, and this is a folder.")
    keys = {name: options.pop(name) for name in ("image_key", "label_key") if name in options}

    had_tensorflow = "tensorflow" in sys.modules
    target = _model(model) if model else target_rate
    from tfrecord_kit.profiling import entry
    from tfrecord_kit.profiling.measuring.budget import Budget
    from tfrecord_kit.profiling.reports import text_report, wording
    from tfrecord_kit.reading.image_dataset import open_dataset
    from tfrecord_kit.storage import absolute, storage_for

    if data is not None and options.get("engine") == "graph":
        load_tensorflow("The graph engine")
    with _printing_to_stderr():
        theirs = _imported(pipeline, arguments, seconds) if pipeline else None
        if "tensorflow" in sys.modules and not had_tensorflow:
            gc.freeze()  # Collecting its objects at exit would take the run past its budget.
        result = entry.profile_within(
            Budget(seconds),
            lambda: theirs if data is None else open_dataset(data, **keys),
            options,
            name=str(data or pipeline),
            target=target,
            advice=advice,
            say=remark,
        )
    if as_json:
        show_json(result.to_dict())
    else:
        width = min(shutil.get_terminal_size((100, 0)).columns, 100)
        click.echo("\n".join(text_report.lines(result, max(width, 40))))
    if html:
        storage_for(html).write(absolute(html), result.to_html().encode())
        remark(f"Wrote {html}")
    if fail_under and result.images_per_s < fail_under:
        raise DataError(
            f"{result.source}: {wording.figure(result.images_per_s)} images/s is under "
            f"--fail-under {fail_under:g}. The bottleneck is {result.bottleneck}."
        )


def _check_usage(
    data: object, pipeline: str | None, arguments: tuple[str, ...], options: dict[str, Any]
) -> None:
    if (data is None) == (pipeline is None):
        raise OptionError("Give either DATA or --pipeline FILE.py:function.")
    if arguments and pipeline is None:
        raise OptionError("--arg is for the function that --pipeline names.")
    if options and pipeline is not None:
        flag = "--" + next(iter(options)).replace("_", "-")
        raise OptionError(f"{flag} is for DATA. Pass your function its settings with --arg.")


def _imported(pipeline: str, arguments: tuple[str, ...], seconds: float) -> Any:
    from tfrecord_kit.profiling.user_code import import_pipeline

    timeout = max(seconds, _IMPORT_SECONDS)
    try:
        with tensorflow_hushed():
            return within(timeout, lambda: import_pipeline(pipeline, arguments))
    except OverdueError:
        raise DataError(
            f"{pipeline}: importing it took over {timeout:g} s. Keep the script's own work under "
            '`if __name__ == "__main__":`, or raise --seconds.'
        ) from None


@contextlib.contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """The user's code may print, and so may its workers, which inherit the descriptor."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)


def _model(name: str) -> UntimedModel:
    load_trainers("--model", {})
    from tfrecord_kit.profiling.session import UntimedModel
    from trainers import synthetic_rate

    return UntimedModel(
        name=name, rate=lambda shape, seconds: synthetic_rate(name, **vars(shape), seconds=seconds)
    )
