"""The entry point: finds the subcommand, and turns expected errors into a few lines."""

import importlib
import io
import os
import sys
from typing import Any

import click

from tfrecord_kit import __version__
from tfrecord_kit.cli import OWN_PROCESS
from tfrecord_kit.cli.help_pages import examples
from tfrecord_kit.cli.output import gathering_data_warnings
from tfrecord_kit.common.deadline import has_abandoned_calls
from tfrecord_kit.common.text import printable
from tfrecord_kit.errors import OptionError, TfrecordKitError, naming_flags

# Each module has a function of its own name. With their lines here, `tfrk --help` imports none.
_SUMMARIES = {
    "demo": "Try it all out, on drawn shapes or on your own images.",
    "sharding.shard": "Turn images into a dataset of TFRecord files (shards).",
    "checking.inspect": "Show what any TFRecords hold.",
    "checking.verify": "Check every record, and list all damage.",
    "checking.repair": "Copy the intact records to a new dataset.",
    "checking.adopt": "Index someone else's image records, where they are.",
    "checking.export": "Write a dataset's images as files, and its labels beside them.",
    "profile": "Find what limits an input pipeline, and what would help.",
    "training.train": "Train a model on a dataset, or resume a run.",
    "training.evaluate": "Score a trained model on a split.",
    "training.predict": "Predict labels for images with a trained model.",
    "training.bench": "Time a model's training step, with and without real input.",
    "training.doctor": "Check the versions, the devices, and access to a path.",
}
_COMMANDS = {module.rpartition(".")[2]: module for module in _SUMMARIES}
_OUT_OF_MEMORY = "Memory ran out. Free some, or raise the limit; --debug shows where it happened."


def _turn_on_debug(_context: click.Context, _option: click.Parameter, debug: bool) -> None:
    if debug:
        os.environ["TFRK_DEBUG"] = "1"  # In the environment, so that worker processes see it.


def _with_debug_option(command: click.Command) -> click.Command:
    if all(option.name != "debug" for option in command.params):
        help_text = "Show tracebacks, and TensorFlow's and Beam's logs."
        click.option(
            "--debug", is_flag=True, expose_value=False, callback=_turn_on_debug, help=help_text
        )(command)
    for subcommand in getattr(command, "commands", {}).values():
        _with_debug_option(subcommand)
    return command


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, _SUMMARIES[module]) for name, module in _COMMANDS.items()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"tfrecord_kit.cli.{_COMMANDS[cmd_name]}")
        return _with_debug_option(getattr(module, cmd_name))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with naming_flags(), gathering_data_warnings():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe goes away.
        except (TfrecordKitError, OSError, MemoryError) as error:
            if os.environ.get("TFRK_DEBUG"):
                raise
            message = _OUT_OF_MEMORY if isinstance(error, MemoryError) else str(error)
            lines = [printable(line) for line in message.split("\n")]
            click.echo("Error: " + "\n  ".join(lines), err=True)
            ctx.exit(2 if isinstance(error, OptionError) else 1)


@_with_debug_option
@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=examples(
        "tfrk demo",
        "tfrk shard images photos out/photos --resize 192 --val-fraction 0.2",
        "tfrk train squeezenet out/photos --image-size 96 --epochs 3 --out out/run",
    ),
)
@click.version_option(__version__, prog_name="tfrecord-kit")
def tfrk() -> None:
    """Turn images into TFRecords, check them, and train on them at full speed.

    Start with `tfrk demo`. `tfrk COMMAND --help` gives a command's options.
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Class names may be in any script.
    try:
        tfrk(prog_name="tfrk", obj=OWN_PROCESS)
    except SystemExit as end:
        if end.code in (1, 2) and has_abandoned_calls():
            # One that is still inside XLA while Python shuts down would abort the process.
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(int(end.code))
        raise
