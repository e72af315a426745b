"""The U-Net and the detector, each on the stack that has its framework."""

import re
import runpy
import sys

import numpy as np
import pytest

from tests.manual.pages import ROOT
from tests.support.annotated import picture, rectangle, voc_xml
from tests.support.cli import run_json


def box_of(n):
    return 4 + n % 8 * 4, 4 + n // 8 * 4, 24 + n % 8 * 4, 22 + n // 8 * 4


@pytest.fixture
def output_of(tmp_path, monkeypatch, capsys):
    def run(script, source, annotation_of):
        for n in range(32):
            photo = picture(rectangle(box=box_of(n)), "JPEG")
            for name, data in (f"JPEGImages/{n}.jpg", photo), annotation_of(n):
                (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
        run_json("shard", source, tmp_path / "in", tmp_path / "out", "--val-fraction", 0.25)
        monkeypatch.setattr(sys, "argv", [script, str(tmp_path / "out")])
        runpy.run_path(str(ROOT / "examples" / script))
        return capsys.readouterr().out

    return run


def test_the_unet_beats_the_commonest_class(output_of):
    pytest.importorskip("tensorflow")

    text = output_of(
        "keras_unet.py", "masks", lambda n: (f"masks/{n}.png", picture(rectangle(box=box_of(n))))
    )

    learnt, constant = map(int, re.findall(r": (\d+)%", text))
    assert learnt > constant + 8


def test_the_detector_finds_the_rectangles_in_the_sources_pixels(output_of):
    pytest.importorskip("torch")

    text = output_of(
        "torch_detector.py", "voc", lambda n: (f"Annotations/{n}.xml", voc_xml(box_of(n)))
    )

    found = re.findall(r"(\d+)\.jpg cell \[(.*)\]", text)
    errors = [np.array(box.split(","), int) - box_of(int(n)) for n, box in found]
    assert len(errors) >= 8
    assert np.median(np.abs(errors)) < 4
