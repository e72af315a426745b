"""What is installed, and whether it fits together. Nothing here imports a framework."""

import importlib
import platform
from collections.abc import Iterator, Mapping
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

_TENSORFLOW_BUILDS = ("tensorflow", "tensorflow-cpu", "tensorflow-tpu", "tf-nightly")
_PACKAGES = (
    *("tfrecord-kit", *_TENSORFLOW_BUILDS, "jax", "jaxlib", "libtpu", "keras", "numpy"),
    *("numba", "opencv-python-headless", "simplejpeg", "protobuf", "matplotlib"),
    *("apache-beam", "tensorflow-datasets", "tensorflow-metadata", "google-cloud-storage"),
)
_LAST_FOR_TPUS = "2.19.1"


def installed_versions() -> dict[str, str]:
    versions = {name: _version_of(name) for name in _PACKAGES}
    return {"python": platform.python_version()} | {k: v for k, v in versions.items() if v}


def conflicts(versions: Mapping[str, str]) -> Iterator[str]:
    """Each conflict, with its fix."""
    builds = [name for name in _TENSORFLOW_BUILDS if name in versions]
    is_for_tpus = "libtpu" in versions and "jax" not in versions  # Else JAX drives the chips.
    if len(builds) > 1:
        yield (
            f"{' and '.join(builds)} overwrite each other's files. "
            "Uninstall them all, and install one again."
        )
    elif builds and is_for_tpus and Version(versions[builds[0]]) > Version(_LAST_FOR_TPUS):
        yield (
            f"Keras supports TPUs up to TensorFlow {_LAST_FOR_TPUS}, and this is "
            f"{versions[builds[0]]}. Install tfrecord-kit's [tpu] extra in a new environment."
        )
    for name in filter(_PACKAGES.__contains__, versions):
        yield from _unmet_requirements(name)
    if "tensorflow-metadata" in versions:
        try:  # Some releases need a newer protobuf than they declare.
            importlib.import_module("tensorflow_metadata.proto.v0.schema_pb2")
        except Exception:
            yield (
                f"tensorflow-metadata {versions['tensorflow-metadata']} doesn't load with protobuf "
                f'{versions.get("protobuf")}. Run: pip install "tensorflow-metadata<1.18"'
            )


def _unmet_requirements(name: str) -> Iterator[str]:
    """The unmet requirements among installed packages. A notebook may lack Beam on purpose."""
    extra = "tensorflow" if name == "tfrecord-kit" else ""
    for requirement in map(Requirement, metadata.requires(name) or ()):
        if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
            continue
        version = _version_of(canonicalize_name(requirement.name))
        if version and not requirement.specifier.contains(version, prereleases=True):
            wanted = f"{requirement.name}{requirement.specifier}"
            yield f'{name} needs {wanted}, and {version} is installed. Run: pip install "{wanted}"'


def _version_of(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
