import pytest

from tfrecord_kit.format.split_names import declared_split, joined_split, split_in, split_rank


@pytest.mark.parametrize(
    ("split", "names"),
    [
        ("train", ["trainData", "seg_train", "myTrainingSet", "TRAINSET", "MNISTTrain", "train2"]),
        ("validation", ["valdata", "validationSet", "cifarEval", "devset", "test_runVal"]),
        ("test", ["testset", "seg_test", "TestImages"]),
        (None, ["latest", "contest", "pretrained", "interval", "values", "valley", "device1"]),
    ],
)
def test_a_split_word_counts_at_the_start_of_a_word_or_at_a_capital(split, names):
    assert [joined_split(name) for name in names] == [split] * len(names)


def test_looser_words_declare_splits_too():
    words = ["Dev", "eval", "evaluation", "Held-Out", "split-val", "testis"]
    splits = ["validation", "validation", "test", "holdout", "validation", None]
    assert [declared_split(word) for word in words] == splits
    assert split_in("data/birds_hold_out-003.tar") == "holdout"


def test_test_outranks_validation_which_outranks_the_rest():
    splits = ["train", "fold0", "extra", "validation", "dev", "test", "test_clean", "holdout"]
    assert [split_rank(split) for split in splits] == [0, 0, 0, 1, 1, 2, 2, 2]
