"""Programs: what is to be done to each image, as a table that a kernel can follow.

An operation is a kernel `(image, parameters, output)`. It changes the uint8 [H, W, C] image in
place, or fills the bytes of `output` from it. The table holds operations' addresses, so only those
that are used are compiled, and each just once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy import int64, uint8
from numpy.typing import NDArray

from tfrecord_kit.common.kernels import kernel
from tfrecord_kit.common.simd import intrinsic, subroutine
from tfrecord_kit.images.image_file import Pixels

Parameters = NDArray[np.float64]
Output = NDArray[uint8]
Operation = Callable[[Pixels, Parameters, Output], None]

MAX_PARAMETERS = 7
INSTRUCTION = np.dtype([("address", int64), ("parameters", np.float64, MAX_PARAMETERS)])
_ARGUMENTS = types.uint8[:, :, ::1], types.float64[::1], types.uint8[::1]


class Program(NamedTuple):
    """Image n gets the instructions from `starts[n]` up to `starts[n + 1]`."""

    instructions: NDArray[Any]
    starts: NDArray[int64]

    def cut(self, begin: int, end: int) -> "Program":
        return Program(self.instructions, self.starts[begin : end + 1])


def empty_program(images: int) -> Program:
    return Program(np.empty(0, INSTRUCTION), np.zeros(images + 1, int64))


class ProgramBuilder:
    def __init__(self, images: int) -> None:
        self._images = images
        self._rows: list[NDArray[int64]] = [np.empty(0, int64)]
        self._instructions: list[NDArray[Any]] = [np.empty(0, INSTRUCTION)]

    def add(self, operation: Operation, rows: NDArray[int64], *parameters: Any) -> None:
        """Each parameter is one number, or one for each of the rows."""
        address = _address_of(
            operation
        )  # Even with no rows, so that compiling isn't left for later.
        instructions = np.zeros(len(rows), INSTRUCTION)
        instructions["address"] = address
        for n, values in enumerate(parameters):
            instructions["parameters"][:, n] = values
        self._rows.append(rows)
        self._instructions.append(instructions)

    def build(self) -> Program:
        rows = np.concatenate(self._rows)
        order = rows.argsort(kind="stable")
        starts = rows[order].searchsorted(np.arange(self._images + 1))
        return Program(np.concatenate(self._instructions, dtype=INSTRUCTION).take(order), starts)


def _address_of(operation: Any) -> int:
    if _ARGUMENTS not in operation.overloads:
        operation.compile(_ARGUMENTS)
    compiled = operation.overloads[_ARGUMENTS]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.mangled_name))


@intrinsic
def _call(_: Any, address: Any, image: Any, parameters: Any, output: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, arguments: Any) -> None:
        convention = context.call_conv
        kind = convention.get_function_type(types.none, _ARGUMENTS)
        function = builder.inttoptr(arguments[0], kind.as_pointer())
        status, _ = convention.call_function(
            builder, function, types.none, _ARGUMENTS, arguments[1:]
        )
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)

    return types.none(types.int64, *_ARGUMENTS), generate


@subroutine
def run_one(program: Program, n: int, image: Pixels, output: Output) -> None:
    for at in range(program.starts[n], program.starts[n + 1]):
        instruction = program.instructions[at]
        _call(instruction.address, image, instruction.parameters[:], output)


def no_outputs(images: int) -> Output:
    return np.empty((images, 0), uint8)


def run(program: Program, images: Pixels, outputs: Output | None = None) -> None:
    """`outputs` has a row of bytes for each image."""
    if program.starts[0] < program.starts[-1]:
        _run_each(program, images, no_outputs(len(images)) if outputs is None else outputs)


@kernel(_nrt=False)
def _run_each(program: Program, images: Pixels, outputs: Output) -> None:
    for n in range(len(images)):
        run_one(program, n, images[n], outputs[n])
