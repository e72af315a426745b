"""The environments that the Makefile builds hold what their names promise."""

import importlib.metadata
import importlib.util
import re
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

TPU_STACK, JAX_STACK = ".venv-tpu-stack", ".venv-jax-stack"


def test_the_tpu_stack_pins_the_wheel_that_tpus_use():
    pins = (Path(__file__).parents[1] / "constraints" / "tpu.txt").read_text().splitlines()

    assert "tensorflow-tpu==2.19.1" in pins
    assert not any(pin.startswith("tensorflow==") for pin in pins)


@pytest.mark.skipif(Path(sys.prefix).name != TPU_STACK, reason=f"is about {TPU_STACK}")
def test_the_tpu_stack_runs_that_wheel_which_has_no_xla_for_the_cpu():
    import tensorflow as tf

    assert set(importlib.metadata.packages_distributions()["tensorflow"]) == {"tensorflow_tpu"}
    with pytest.raises(tf.errors.NotFoundError, match="platform Host"):
        tf.function(tf.square, jit_compile=True)(tf.constant(2.0))


@pytest.mark.skipif(Path(sys.prefix).name != TPU_STACK, reason=f"is about {TPU_STACK}")
def test_the_tpu_stacks_pins_give_all_that_the_tpu_extra_asks_for():
    requirements = map(Requirement, importlib.metadata.requires("tfrecord-kit"))
    wanted = [r for r in requirements if not r.marker or r.marker.evaluate({"extra": "tpu"})]

    assert "tensorflow-tpu" in [r.name for r in wanted]
    assert [r for r in wanted if importlib.metadata.version(r.name) not in r.specifier] == []


@pytest.mark.skipif(Path(sys.prefix).name != JAX_STACK, reason=f"is about {JAX_STACK}")
def test_the_jax_stack_has_no_tensorflow_and_all_that_its_tests_would_skip_without():
    names = ("grain", "jax", "keras", "tensorflow", "torch", "torchdata")

    assert [name for name in names if not importlib.util.find_spec(name)] == ["tensorflow"]


@pytest.mark.parametrize(
    ("name", "version"),
    [("google-crc32c", "1.5.0"), ("google-crc32c", "1.6.0"), ("requests", "2.32.5")],
    ids=["pure Python", "no wheel for Python 3.13", "rejects our chardet"],
)
def test_a_version_that_would_serve_us_badly_is_ruled_out(name, version):
    setup = (Path(__file__).parents[1] / "setup.py").read_text()
    (requirement,) = re.findall(rf'"({name}[<>=].*?)"', setup)

    assert version not in Requirement(requirement).specifier
