"""Packaging for tfrecord-kit. Tool settings are in pyproject.toml."""

import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
(VERSION,) = re.findall(
    r'__version__ = "(.+)"', (HERE / "tfrecord_kit" / "__init__.py").read_text(encoding="utf-8")
)

# What the trainers need beside JAX or TensorFlow, whose builds conflict with each other.
TRAINING = ["keras>=3.10", "matplotlib>=3.8", "tensorboard>=2.19"]
# What TensorFlow imports to look a TPU up by its name, and doesn't declare.
TPU_LOOK_UP = ["google-api-python-client>=2", "oauth2client"]
# The part of apache-beam[gcp] that submitting a job needs.
DATAFLOW = ["google-auth-httplib2", "google-cloud-dataflow-client>=0.13,<0.14"]
S3 = ["boto3>=1.36"]

setup(
    name="tfrecord-kit",
    version=VERSION,
    description="From a folder of images to a TPU that never waits for input.",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=find_packages(include=["tfrecord_kit*", "pipelines*", "trainers*"]),
    package_data={"": ["py.typed", "*.pyi", "*.html", "*.css"]},
    install_requires=[
        "apache-beam>=2.75",
        "chardet>=7.8",
        "click>=8.2",
        "cloudpickle>=3",
        "google-cloud-storage>=3.2",
        "google-crc32c>=1.7.1",  # On some Pythons, earlier ones compute it in Python.
        "importlib-resources",  # tensorflow-datasets needs it and doesn't say so.
        "lazy-loader>=0.4",
        "ml-dtypes>=0.5",
        "msgspec>=0.19",
        "numba>=0.61",
        "numpy>=1.26",
        "opencv-python-headless>=4.13",
        "packaging",
        "pillow>=11.3",
        "pillow-heif>=1.0",
        "protobuf>=5.29",
        "psutil>=5.9",
        "pyarrow>=17",
        "pycocotools>=2.0.10",
        "pyyaml>=6",
        "requests>=2.33",  # Earlier ones warn that our chardet is too new.
        "simplejpeg>=1.8",
        "tensorflow-datasets>=4.9.10",
        "tqdm>=4.66",
        "xxhash>=3.4",
    ],
    extras_require={
        "tensorflow": ["tensorflow>=2.19.1", *TRAINING],
        "tpu": ["tensorflow-tpu==2.19.1", "tensorflow-metadata<1.18", *TPU_LOOK_UP, *TRAINING],
        "jax": ["jax>=0.7", "scipy", *TRAINING],  # Keras imports SciPy there, and doesn't say so.
        "torch": ["torch>=2.4"],
        "s3": S3,
        "dask": ["apache-beam[dask]>=2.75"],
        "dataflow": DATAFLOW,
        "dev": [
            *DATAFLOW,
            *S3,
            "build",
            "cryptography",
            "flask-cors",  # With Flask, all that moto's server needs for S3.
            "gcp-storage-emulator",
            "hypothesis",
            "import-linter",
            "moto[s3]",
            "mypy",
            "pytest",
            "pytest-timeout",
            "pytest-xdist",
            "ruff",
            "scikit-learn",
        ],
    },
    entry_points={"console_scripts": ["tfrk = tfrecord_kit.cli.main:main"]},
    classifiers=[
        "Programming Language :: Python :: 3",
        "Topic :: Scientific/Engineering :: Artificial Intelligence",
        "Typing :: Typed",
    ],
)
