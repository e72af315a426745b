"""A competition from end to end: folds, a model of your own, out-of-fold and test predictions.

    python examples/competition.py PHOTOS TABLE.csv OUT

TABLE.csv has a row for each file in PHOTOS, like this:

    image,patient,age,target,split
    0001.jpg,p17,54,0,
    0002.jpg,p23,61,,test

The target is 0 or 1, and is rarely 1. The images to predict have `test` as their split. The script
writes OUT/out_of_fold.csv and OUT/submission.csv. If it is interrupted, run it again to resume.
"""

import csv
import sys
from pathlib import Path

import numpy as np

from pipelines import LabelFile, shard_images
from trainers import TrainOptions, evaluate, predict, train

FOLDS, SIDE, EPOCHS, BATCH_SIZE = 3, 48, 12, 16


def build(shape, outputs):
    import keras  # Imported here, so that the trainers can choose its back end first.
    from keras import layers, ops

    inputs = {"image": keras.Input(shape, name="image"), "age": keras.Input((), name="age")}
    x = layers.Rescaling(1 / 127.5, offset=-1)(inputs["image"])
    for filters in 16, 32, 64:
        x = layers.Conv2D(filters, 3, strides=2, activation="relu")(x)
    age = ops.nan_to_num((inputs["age"][:, None] - 50) / 20)  # A missing age is NaN.
    x = layers.Concatenate()([layers.GlobalAveragePooling2D()(x), age])
    return keras.Model(inputs, layers.Dense(outputs)(layers.Dense(32, activation="relu")(x)))


def main(photos, table, out):
    data = out / "data"
    # A patient's images stay in one fold, and each fold gets its share of the rare target.
    labels = LabelFile(table, label_column="target", group_column="patient", columns=["age"])
    shard_images(photos, data, labels=labels, folds=FOLDS, stratify=True, resize=SIDE)

    out_of_fold, on_test = [], []
    for fold in (f"fold{n}" for n in range(FOLDS)):
        options = TrainOptions(
            val_split=fold,  # The run trains on the other folds.
            columns=["age"],
            class_weights="balanced",
            monitor="val_auc",
            patience=4,
            epochs=EPOCHS,
            batch_size=BATCH_SIZE,
            lr=3e-3,
        )
        metrics = train(build, data, out / fold, options=options)
        rows = out / f"{fold}.csv"
        scores = evaluate(out / fold, data, best=True, tta=4, csv=rows, with_labels=True)
        print(f"{fold}: AUC {scores['auc']:.3f}, from epoch {metrics['best_epoch']}")
        header, *lines = rows.read_text(encoding="utf-8").splitlines(keepends=True)
        out_of_fold += lines
        predictions = predict(out / fold, data, split="test", best=True, tta=4)
        on_test.append([np.nan if each.rejected else each.probabilities[1] for each in predictions])

    (out / "out_of_fold.csv").write_text(header + "".join(out_of_fold), encoding="utf-8")
    with (out / "submission.csv").open("w", newline="", encoding="utf-8") as file:
        ids, means = (each.id for each in predictions), np.mean(on_test, axis=0)
        csv.writer(file).writerows([("image", "target"), *zip(ids, means, strict=True)])


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
