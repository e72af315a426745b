"""The Python environments that contenders run in. Each is made when a row first needs it."""

import sys

from benchmarks.harness.context import CHECKOUT, run


def peer_python() -> str:
    """Has the peers that aren't our dependencies."""
    return _python_with("peer-requirements.txt", ".venv-peers")


def ffcv_python() -> str:
    return _python_with("ffcv-requirements.txt", ".venv-ffcv")


def tpu_stack_python() -> str:
    """Has the tensorflow-tpu wheel."""
    return _stack_python(".venv-tpu-stack")


def jax_stack_python() -> str:
    """Has PyTorch, and no TensorFlow."""
    return _stack_python(".venv-jax-stack")


def _python_with(requirements: str, name: str) -> str:
    folder, wanted = CHECKOUT / name, CHECKOUT / "benchmarks" / requirements
    python, installed = folder / "bin" / "python", folder / requirements
    if not installed.exists() or installed.read_text() != wanted.read_text():
        print(f"  installing {wanted} into {folder}", file=sys.stderr)
        run(sys.executable, "-m", "venv", folder)
        run(python, "-m", "pip", "install", "--requirement", wanted)
        installed.write_text(wanted.read_text())
    return str(python)


def _stack_python(name: str) -> str:
    if not (CHECKOUT / name / ".installed").exists():
        print(f"  making {CHECKOUT / name}", file=sys.stderr)
        run("make", f"{name}/.installed")
    return str(CHECKOUT / name / "bin" / "python")
