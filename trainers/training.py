"""`train`: check, build, resume, loop, and write the results."""

import os
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from tfrecord_kit.common.text import plural
from tfrecord_kit.errors import option
from tfrecord_kit.format.records import crc32c
from trainers.backends.choice import introduction, start_backend
from trainers.backends.interface import Backend, Batches, Execution, Learner, Predictor
from trainers.errors import RunError
from trainers.networks.precision import set_precision
from trainers.options import Hardware, TrainOptions
from trainers.planning.plan import RunPlan
from trainers.planning.planner import left_to_recipe, make_plan
from trainers.planning.splits import Data, count_examples, opened
from trainers.recipes import name_of, recipe_for
from trainers.run import run_folder, run_format
from trainers.run.callbacks import Callbacks
from trainers.run.checkpoints import restore_checkpoint
from trainers.run.fingerprints import fingerprint_of
from trainers.run.reporting import Reporter, describe_early_stop, figures_of
from trainers.run.results import write_results
from trainers.run.run_folder import RunFolder
from trainers.run.run_lock import RunLock
from trainers.run.run_state import RunState
from trainers.run.tracker import Tracker
from trainers.run.trained_images import inherited_images, write_trained_images
from trainers.scoring.scores import Score, add_batches, validation_figures
from trainers.tasks import TASKS


def train_model(
    model: Any,
    data: Data,
    out: str | os.PathLike[str],
    options: TrainOptions,
    hardware: Hardware,
    *,
    overwrite: bool,
    progress: bool,
) -> dict[str, Any]:
    recipe_for(model, has_backbone=bool(options.backbone))  # A misspelt name shouldn't cost a TPU.
    dataset, folder = opened(data), RunFolder(os.fspath(out))
    reporter = Reporter(progress)
    lock = RunLock(folder.path, name_of(model), reporter)
    lock.wait_until_free()
    backend = start_backend(hardware)
    with lock.taken(backend) as folder.lock:
        reporter.say(*introduction(hardware, backend))
        if folder.lock:
            folder.remove_partial_files()
        earlier = None if overwrite else folder.earlier_state()
        execution = backend.execution(options)
        plan = make_plan(model, dataset, options, backend, earlier=earlier)
        if earlier:
            state = folder.resumed(earlier, plan.settings, dataset)
        else:
            state = RunState(settings=plan.settings, left_to_recipe=left_to_recipe(options))
        reporter.say(*plan.data_remarks, *plan.reader_remarks, execution.remark)
        with backend.faults_explained(plan.data):
            return run_plan(plan, state, folder, execution, reporter)


def run_plan(
    plan: RunPlan,
    state: RunState,
    folder: RunFolder,
    execution: Execution,
    reporter: Reporter,
    *,
    is_dry_run: bool = False,
) -> dict[str, Any]:
    backend, settings, first_step = plan.backend, state.settings, state.step
    devices = backend.devices
    _check_workers_agree(state, folder, backend)
    feed = plan.feed(first_step, execution.steps_per_execution)
    validation = plan.validation_batches()
    inherited = inherited_images(plan.starting_files)  # Before the folder is cleared.
    learner = _resumed_learner(plan, state, folder, reporter)
    model = plan.own.model if plan.own else learner.model
    predictor = backend.predictor(learner.model, xla=execution.xla)
    validate = partial(_validate, plan, predictor, validation, reporter, 1 if is_dry_run else None)
    has_steps_left = first_step < settings.steps and not state.is_out_of_patience
    # Its scores are those of the model that it saved, whatever the code would build today.
    was_finished = bool(first_step) and folder.has_results_of(first_step)
    callbacks = Callbacks(plan.options.callbacks, model, learner.optimizer, settings)
    tracker = Tracker(
        state,
        learner,
        feed,
        folder,
        model=model,
        callbacks=callbacks,
        validate=validate,
        reporter=reporter,
        checkpoint_seconds=plan.options.checkpoint_seconds,
        normalisation_sample=plan.normalisation_sample(learner) if has_steps_left else [],
    )
    if not was_finished:
        tracker.keep_if_best()
    if has_steps_left:
        tracker.follow(partial(backend.train, learner, feed, execution=execution))
    reporter.say(describe_early_stop(state))
    score = tracker.score or validate()
    if not (has_steps_left or was_finished):  # The figures must be those of the model to be saved.
        last = replace(state.history[-1], **validation_figures(score))
        state.history = (*state.history[:-1], last)

    metrics = {
        "model": settings.model,
        "task": settings.task,
        "parameters": learner.model.count_params(),
        "backend": backend.name,
        "engine": plan.engine,
        "strategy": devices.name,
        "strategy_reason": devices.reason,
        "replicas": devices.replicas,
        "loop": execution.loop,
        "steps_per_execution": execution.steps_per_execution,
        "precision": settings.precision,
        "augment_on": plan.augmentation.place,
        "batch_size": settings.batch_size,
        "image_size": list(settings.image_size),
        "lr": settings.lr.peak,
        "resumed_from_step": first_step,
        "val_examples": score.examples if score else 0,
        **figures_of(state),
    }
    if devices.is_chief:
        if not is_dry_run:
            write_trained_images(
                folder, plan.data, settings.train_split, inherited, at_any_size=was_finished
            )
        if has_steps_left or not was_finished:
            write_results(folder, state, plan.preprocessing, model, score)
        folder.write_metrics(metrics)
    set_precision(learner.model, "float32")
    if has_steps_left:  # Only now: EarlyStopping may put an earlier epoch's weights back.
        callbacks.call("on_train_end", logs=metrics["history"][-1])
    if plan.own:
        plan.own.hand_back_weights()
    backend.from_every_worker(0)  # A worker that left early would look to the chief like a fault.
    return metrics


def _resumed_learner(
    plan: RunPlan, state: RunState, folder: RunFolder, reporter: Reporter
) -> Learner:
    """The learner as it was at `state.step`. At step 0, the folder is cleared for it."""
    settings, network = state.settings, plan.build_model(with_weights=state.step == 0)
    if plan.own and not settings.model.endswith(".keras"):  # A file is known by its checksum.
        fingerprint = fingerprint_of(network, plan.signature, plan.backend, settings.batch_size)
        folder.check_same_model(state.fingerprint, fingerprint)
        state.fingerprint = state.fingerprint or fingerprint
    learner = plan.learner(network)
    reporter.say(_describe(plan, learner))
    if state.step:
        restore_checkpoint(folder.file(run_folder.CHECKPOINT), state, learner)
        reporter.say(f"Resuming at step {state.step:,} of {settings.steps:,}.")
    elif plan.backend.devices.is_chief:
        folder.clear(sparing=plan.starting_files)  # Or a crash would lose the only copy.
    return learner


def _validate(
    plan: RunPlan,
    predictor: Predictor,
    batches: Batches | None,
    reporter: Reporter,
    steps: int | None,
) -> Score | None:
    if batches is None:
        return None
    settings, scored = plan.settings, islice(predictor.over(batches), steps)
    with reporter.bar("Validation", count_examples(plan.data, settings.val_split)) as bar:
        return add_batches(TASKS[settings.task].score(settings.outputs), scored, bar.advance)


def _check_workers_agree(state: RunState, folder: RunFolder, backend: Backend) -> None:
    if len(set(backend.from_every_worker(crc32c(run_format.encode(state))))) > 1:
        raise RunError(
            f"{folder.path}: the workers differ in their settings, data or checkpoint. Give each "
            f"the same command, and an {option('out')} that all can read, such as gs://."
        )


def _describe(plan: RunPlan, learner: Learner) -> str:
    settings = plan.settings
    height, width = settings.image_size
    return (
        f"Training {settings.model} ({plural(learner.model.count_params(), 'parameter')}) on "
        f"{plural(count_examples(plan.data, settings.train_split), 'image')} at {height}x{width}: "
        f"{plural(settings.epochs, 'epoch')} of {plural(settings.steps_per_epoch, 'step')}, "
        f"batch {settings.batch_size:,}, {settings.lr.shape} learning rate {settings.lr.peak:.3g}, "
        f"{settings.precision}."
    )
