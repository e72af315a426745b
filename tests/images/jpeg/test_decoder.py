"""The batch decoder gives libjpeg-turbo's exact pixels, or declines."""

import os
import platform
import random
import subprocess
import sys

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest
import simplejpeg
from PIL import Image

from tests.support import jpegs
from tests.support.images import picture, saved
from tests.support.jpegs import decoded_together, decoded_whole
from tfrecord_kit.common import simd
from tfrecord_kit.images.jpeg import decoder
from tfrecord_kit.images.jpeg.headers import read_headers

NOISY = picture(45, 70) + np.random.default_rng(0).integers(0, 60, (45, 70, 3), np.uint8)


@pytest.mark.parametrize("seed", range(1, 4))
def test_any_size_sampling_quality_tables_restarts_scale_and_box_give_libjpegs_pixels(seed):
    jpegs.compare_sound_files(seed)


def test_a_damaged_file_is_decoded_only_if_libjpeg_has_no_doubt_and_the_same_pixels():
    jpegs.compare_damaged_files(1)


@pytest.mark.parametrize("sampling", [0, 1, 2])
@pytest.mark.parametrize("restarts", [0, 77])
def test_a_scan_that_is_many_times_the_buffer_is_decoded(sampling, restarts):
    pixels = np.random.default_rng(0).integers(0, 256, (301, 517, 3), np.uint8)
    jpeg = saved(pixels, "jpeg", quality=100, subsampling=sampling, restart_marker_blocks=restarts)

    assert decoded_whole(jpeg, copies=5)
    assert jpegs.decoded_in_any_way([jpeg] * 9, random.Random(0), checks_all=False).all()


def test_a_crop_at_its_own_size_has_the_pixels_of_the_whole():
    jpeg = saved(NOISY, "jpeg")
    jobs = decoder.jobs_for(read_headers(*(packed := decoder.side_by_side([jpeg]))))
    jobs["box"], images = (15, 17, 20, 31), np.empty((1, 20, 31, 3), np.uint8)

    decoder.decode(packed[0], jobs, images, jpegs.empty_program(1), jpegs.no_outputs(1))

    assert np.array_equal(images[0], simplejpeg.decode_jpeg(jpeg)[15:35, 17:48])


def test_other_kinds_and_what_would_not_fit_the_workspace_are_declined():
    others = [
        saved(NOISY, "jpeg", progressive=True),
        saved(NOISY, "jpeg", keep_rgb=True),
        saved(Image.fromarray(NOISY).convert("CMYK"), "jpeg"),
        simplejpeg.encode_jpeg(NOISY, colorsubsampling="411"),
        saved(np.zeros((8, 9_000, 3), np.uint8), "jpeg"),
        saved(NOISY, "jpeg")[:-2],
        saved(NOISY, "png"),
        b"",
    ]

    decoded = decoded_together([*others, saved(NOISY, "jpeg")], (9, 9, 3))

    assert decoded.tolist() == [False] * len(others) + [True]


def test_the_flowers_and_the_format_samples_are_exact(shared_data):
    photos = sorted(shared_data.glob("flowers*/*/*.jpg"))[::9]
    samples = [path.read_bytes() for path in sorted(shared_data.glob("formats/*/*.jpg"))]

    assert all(decoded_whole(path.read_bytes()) for path in photos)
    assert 0 < decoded_together(samples, (64, 64, 3)).sum() < len(samples)


def test_in_checked_mode_an_access_outside_an_array_is_an_error():
    @numba.njit(boundscheck=True)
    def shifted(array, at, to):
        simd.store(array, to, simd.load(array, at, 16))

    shifted(array := np.arange(32, dtype=np.uint8), 16, 0)

    assert array[0] == 16
    for at, to in (17, 0), (-1, 0), (0, 17):
        with pytest.raises(IndexError):
            shifted(array, at, to)


AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}
PLAIN = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "", "NUMBA_BOUNDSCHECK": "1"}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="These are x86's targets.")
@pytest.mark.parametrize("target", [AVX2, PLAIN], ids=["AVX2", "plain x86-64, with bounds checked"])
def test_it_is_exact_on_other_cpus(target):
    if target is AVX2 and not llvm.get_host_cpu_features()["avx2"]:
        pytest.skip("This CPU has no AVX2.")

    subprocess.run([sys.executable, "-m", jpegs.__name__], env=os.environ | target, check=True)


def test_it_compiles_for_64_bit_arm():
    decoded_whole(saved(NOISY, "jpeg"))
    (signature,) = decoder._decode.signatures
    # Numba has no cross-compiler, so LLVM is given the code that Numba made for this CPU.
    code = decoder._decode.overloads[signature].library._get_module_for_linking()
    module = llvm.parse_bitcode(code.as_bitcode())
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine(opt=1)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)

    assert not [function.name for function in module.functions if ".x86." in function.name]
    assert ".4s" in machine.emit_assembly(module)  # NEON's vectors of four words.
