"""`--compile-for`, with CPU devices for the chips. `make tpu-memory` runs the TPU's compiler."""

import json
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from benchmarks.tpu_memory import write_blank_images
from tests.support.cli import run, run_json
from tests.support.training import FLAGS

jax = pytest.importorskip("jax")

from trainers.backends.jax import environment, tpu_compiler  # noqa: E402
from trainers.diagnostics import tpu_memory  # noqa: E402

FOR_V5E = "--compile-for", "v5e:2x4"
FULL = "RESOURCE_EXHAUSTED: XLA:TPU compile permanent error. Ran out of memory in memory space"


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    """Those that libtpu would find."""
    variables, chips = {}, SimpleNamespace(devices=jax.devices())
    monkeypatch.setattr(environment, "is_installed", lambda _: True)
    monkeypatch.setattr(environment, "os", SimpleNamespace(environ=variables))
    monkeypatch.setattr(tpu_compiler.topologies, "get_topology_desc", lambda *_: chips)
    return variables


def raising(error):
    def refuse(*_):
        raise error

    return refuse


def test_it_reports_the_steps_memory_and_writes_nothing(data, tmp_path, variables, monkeypatch):
    command = "train", "dense", data, "--out", tmp_path / "run", *FLAGS, *FOR_V5E

    monkeypatch.setitem(tpu_compiler._GIB_OF_MEMORY, "cpu", 1)
    roomy = run_json(*command)
    monkeypatch.setitem(tpu_compiler._GIB_OF_MEMORY, "cpu", 0)
    cramped = run(*command)

    weights = (8 * 8 * 3 * 500 + 500 * 50) * 4
    assert (roomy["fits"], roomy["replicas"], roomy["chip_bytes"]) == (True, 8, 2**30)
    assert 3 * weights < roomy["needed_bytes"] < 10 * weights  # Adam keeps two more of each.
    assert (cramped.exit_code, "does not fit v5e:2x4" in cramped.stdout) == (1, True)
    assert variables["TPU_SKIP_MDS_QUERY"] == "1"
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("model", "flags", "batch"),
    [("mnist", ["--image-size", 6], "200x6x6x1"), ("squeezenet", [], "128x192x192x3")],
)
def test_a_recipes_step_lowers_for_a_tpu_in_bfloat16_with_static_shapes(
    tmp_path, monkeypatch, model, flags, batch
):
    programs, chips = [], replace(tpu_compiler.described_devices("v5e:2x4"), kind="TPU")

    def lower(*step):
        programs.append(tpu_compiler.traced(*step).lower(lowering_platforms=("tpu",)).as_text())
        return tpu_compiler.ChipMemory(fits=True, needed_bytes=None, chip_bytes=None)

    monkeypatch.setattr(tpu_memory, "described_devices", lambda _: chips)
    monkeypatch.setattr(tpu_memory, "memory_of", lower)
    write_blank_images(tmp_path, model)

    result = run_json("train", model, tmp_path, *flags, *FOR_V5E)

    (program,) = programs
    assert (result["precision"], result["steps_per_execution"]) == ("mixed_bfloat16", 16)
    assert f"tensor<16x{batch}xui8>" in program
    convolutions = [line for line in program.splitlines() if "stablehlo.convolution" in line]
    assert {line.rsplit("x", 1)[1] for line in convolutions} == {"bf16>"}
    assert "?x" not in program  # How StableHLO writes a dimension that can vary.


@pytest.mark.parametrize(
    ("message", "needed"),
    [(f"{FULL} hbm. Used 20.50G of 15.75G hbm.", 20.5 * 2**30), (f"{FULL} vmem.", None)],
)
def test_a_step_that_the_compiler_finds_too_large_does_not_fit(data, monkeypatch, message, needed):
    monkeypatch.setattr(tpu_compiler, "traced", raising(jax.errors.JaxRuntimeError(message)))

    result = run("train", "dense", data, *FLAGS, *FOR_V5E, "--json")

    verdict = json.loads(result.stdout)
    assert (result.exit_code, verdict["fits"]) == (1, False)
    assert verdict["needed_bytes"] == pytest.approx(needed)
    assert verdict["chip_bytes"] == (needed and 15.75 * 2**30)


def test_the_runtimes_reserve_is_not_counted_as_free(data, monkeypatch):
    sizes = ("output_size", "alias_size", "generated_code_size", "argument_size")
    used = SimpleNamespace(temp_size_in_bytes=31 * 2**30, **{f"{s}_in_bytes": 0 for s in sizes})
    program = Mock()
    program.lower().compile().memory_analysis.return_value = used
    monkeypatch.setattr(tpu_compiler, "traced", lambda *_: program)
    monkeypatch.setitem(tpu_compiler._GIB_OF_MEMORY, "cpu", tpu_compiler._GIB_OF_MEMORY["TPU v4"])

    verdict = json.loads(run("train", "dense", data, *FLAGS, *FOR_V5E, "--json").stdout)

    assert (verdict["fits"], verdict["chip_bytes"]) == (False, 30.75 * 2**30)


def test_another_refusal_and_an_unknown_topology_are_explained(data, monkeypatch):
    refuse = raising(jax.errors.JaxRuntimeError("INVALID_ARGUMENT: no"))
    command = "train", "dense", data, *FLAGS, *FOR_V5E

    monkeypatch.setattr(tpu_compiler, "traced", refuse)
    assert "refuses the step: INVALID_ARGUMENT: no" in run(*command).stderr
    monkeypatch.setattr(tpu_compiler.topologies, "get_topology_desc", refuse)
    assert "doesn't take the topology 'v5e:2x4'" in run(*command).stderr
