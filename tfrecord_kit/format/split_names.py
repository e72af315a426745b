"""The one owner of which word names which split, in folders, files, tables and records."""

import re

_USUAL = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# People hold images out for either purpose, so `holdout` keeps its name.
_DECLARED = _USUAL | {
    **dict.fromkeys(("dev", "eval", "vld"), "validation"),
    **dict.fromkeys(("holdout", "heldout"), "holdout"),
    **dict.fromkeys(("evaluation", "tst"), "test"),
    "trn": "train",
}
_FILLER = re.compile("(data)?(sets?)?|images?|imgs?|files|split")
_LONGEST_WORD = re.compile(f"^({'|'.join(sorted(_DECLARED, reverse=True))})")
_RANKS = {"validation": 1, "test": 2, "holdout": 2}
_TWO_WORDS = re.compile(r"(?i)(h[oe]ld)[ _-](out)")
_TEST_DEV = re.compile(r"(?i)(?<=test)[ _-]dev")  # A part of COCO's test set.
_CAMEL_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Not the start of value, valley, valve or device.
_SPLIT_START = re.compile(
    "train|test|val(?!ue|ley|ve)|eval(uation)?|(dev|trn|vld|tst)(?=set|data|$)|h[oe]ldout"
)


def usual_split(word: str) -> str | None:
    """`train`, `validation` or `test`, if the word is a plain spelling of one, in any case."""
    return _USUAL.get(word.lower())


def declared_split(word: str) -> str | None:
    """As `usual_split`, and also for the looser words: dev, eval, evaluation and holdout."""
    return _DECLARED.get(_closed_up(word).lower().removeprefix("split-"))


def split_in(text: str) -> str | None:
    """The split of the last whole word that declares one, as in `birds_val2017.tar`."""
    words = re.findall("[a-z]+", _closed_up(_TEST_DEV.sub("", text)).lower())
    return next(filter(None, map(declared_split, reversed(words))), None)


def joined_split(name: str) -> str | None:
    """The split that a name mentions last, alone or joined to more: seg_train, myTestSet, valdata.

    It counts at a word's start or at a capital, so not in `latest`. One such name proves little
    (`train_station`): take them for splits only where they give two or more.
    """
    words = _CAMEL_WORD.findall(_closed_up(_TEST_DEV.sub("", name)))
    starts = (match[0] for word in reversed(words) if (match := _SPLIT_START.match(word.lower())))
    return next(map(declared_split, starts), None)


def other_words(name: str) -> list[str]:
    """What a name says besides its split: `seg` for seg_test, nothing for testSet or val2017."""
    words = (word.lower() for word in _CAMEL_WORD.findall(_closed_up(name)))
    rests = (_LONGEST_WORD.sub("", word) if _SPLIT_START.match(word) else word for word in words)
    return [rest for rest in rests if not _FILLER.fullmatch(rest)]


def split_rank(split: str) -> int:
    """2 for a split that tests, 1 for one that validates, and 0 for train, folds and the rest."""
    return _RANKS.get(split_in(split) or "", 0)


def storable_split(name: str) -> str:
    """A source's own name for a split, in the characters that TFDS allows: test.a gives test_a."""
    return usual_split(name) or re.sub(r"[^\w-]+", "_", name, flags=re.ASCII)


def _closed_up(text: str) -> str:
    return _TWO_WORDS.sub(lambda match: match[1] + match[2].lower(), text)
