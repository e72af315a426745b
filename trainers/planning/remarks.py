"""What a user should hear before a run that will work, but maybe not as they think."""

from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import option
from trainers.networks.own_models import OwnModel, own_code_in
from trainers.options import TrainOptions
from trainers.planning.labels import why_no_auc
from trainers.planning.splits import are_among, known_unlabelled
from trainers.recipes import is_own_model
from trainers.run.run_state import Settings


def remarks_on(
    data: StoredDataset, options: TrainOptions, settings: Settings, own: OwnModel | None
) -> list[str]:
    remarks = []
    validation = ", ".join(settings.val_split)
    if not validation and options.val_split is None:
        others = set(data.splits) - set(data.split_names(settings.train_split))
        fix = (
            f"Name one with {option('val_split')}"
            if others
            else "Make one with `tfrk shard --val-fraction`"
        )
        remarks.append(f"There is no validation split, so training goes without. {fix}.")
    elif validation and options.val_split is None and settings.val_split != ("validation",):
        remarks.append(f"There is no validation split, so {validation} stands in for it.")
    if any(are_among(data, name, settings.train_split).any() for name in settings.val_split):
        remarks.append("Validation includes training examples, so its accuracy will flatter.")
    if validation and known_unlabelled(data, tuple(data.split_names(settings.val_split))):
        remarks.append(f"Validation leaves out the examples of {validation} that have no label.")
    if data.index is None:
        remarks.append(
            "The records have no index, so a resumed run reads them in a new order. "
            "`tfrk adopt` makes one."
        )
    if validation and (obstacle := why_no_auc(data, settings.val_split)):
        remarks.append(f"There will be no AUC, because {obstacle}.")
    if options.backbone and is_own_model(settings.model):
        remarks.append(f"With {option('backbone')}, {settings.model} is only the run's name.")
    if own and own.has_own_training:
        remarks.append(
            f"The trainers pass over what {settings.model} was compiled with, and any train_step "
            "of its own. The loss follows from the task, and Python takes optimizer=."
        )
    if own and (kind := own_code_in(own.model)):
        remarks.append(
            f"{kind} holds code of your own, which model.keras can't. So `tfrk evaluate` and "
            f"`tfrk predict` will need {option('model', 'FILE.py:function')}, to build the model "
            "again."
        )
    return remarks
