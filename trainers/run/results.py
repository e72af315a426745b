"""The files that a finished run leaves."""

import keras

from trainers.networks.files import save_keras_file
from trainers.run import pictures, run_folder, run_state
from trainers.run.run_folder import RunFolder
from trainers.run.run_state import FinishedRun, Preprocessing, RunState
from trainers.scoring.scores import ClassScore, NumberScore, Score, TagScore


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
    folder.write(run_folder.CURVES, pictures.draw_curves(state))
    folder.write(run_folder.LEARNING_RATE, pictures.draw_learning_rate(state))
    if isinstance(score, ClassScore):
        folder.write(run_folder.CONFUSION, pictures.draw_confusion(score.confusion, names))
    elif isinstance(score, TagScore):
        folder.write(run_folder.TAGS, pictures.draw_tags(score))
    elif isinstance(score, NumberScore):
        folder.write(run_folder.SCATTER, pictures.draw_scatter(score))
    if score:
        folder.write(run_folder.PREDICTIONS, pictures.draw_predictions(score.sample))
    finished = FinishedRun(
        settings=state.settings, preprocessing=preprocessing, fingerprint=state.fingerprint
    )
    folder.write(run_folder.RUN, run_state.encode(finished))
