"""The files that a finished run leaves."""

from collections.abc import Iterator

import keras

from trainers.networks.files import save_keras_file
from trainers.run import curves, run_folder, run_format
from trainers.run.run_folder import RunFolder
from trainers.run.run_state import FinishedRun, Preprocessing, RunState
from trainers.scoring.pictures import draw_predictions
from trainers.scoring.scores import Score
from trainers.tasks import TASKS


def write_results(
    folder: RunFolder,
    state: RunState,
    preprocessing: Preprocessing,
    model: keras.Model,
    score: Score | None,
) -> None:
    names = state.settings.outputs
    save_keras_file(model, folder.file_to_write(run_folder.MODEL))
    folder.write(run_folder.CLASSES, "".join(f"{name}\n" for name in names).encode())
    for name, picture in draw_pictures(state, score):
        folder.write(name, picture)
    finished = FinishedRun(
        settings=state.settings, preprocessing=preprocessing, fingerprint=state.fingerprint
    )
    folder.write(run_folder.RUN, run_format.encode(finished))


def draw_pictures(state: RunState, score: Score | None) -> Iterator[tuple[str, bytes]]:
    yield run_folder.CURVES, curves.draw_curves(state)
    yield run_folder.LEARNING_RATE, curves.draw_learning_rate(state)
    if score:
        task = TASKS[state.settings.task]
        yield task.picture, task.draw(score)
        yield run_folder.PREDICTIONS, draw_predictions(score.sample)
