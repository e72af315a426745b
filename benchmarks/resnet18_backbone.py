"""Builds a Keras ResNet-18 with ImageNet weights, for `tfrk train finetune --backbone`.

    pip install huggingface_hub safetensors
    python -m benchmarks.resnet18_backbone resnet18.keras

The weights are timm/resnet18.a1_in1k, by Ross Wightman, under the Apache 2.0 licence. The network
takes float pixels from 0 to 255, at any size, and gives the last feature map.
"""

import argparse
from collections.abc import Mapping
from typing import Any

import keras
from keras import layers

REPOSITORY = "timm/resnet18.a1_in1k"
MEAN = (0.485, 0.456, 0.406)
DEVIATION = (0.229, 0.224, 0.225)

Weights = Mapping[str, Any]
Tensor = keras.KerasTensor


def resnet18(weights: Weights) -> keras.Model:
    """`weights` has PyTorch's names and layouts."""
    pixels = keras.Input((None, None, 3))
    x = layers.Normalization(
        mean=[255 * mean for mean in MEAN],
        variance=[(255 * deviation) ** 2 for deviation in DEVIATION],
    )(pixels)
    x = layers.ReLU()(_conv_and_norm(x, weights, "conv1", "bn1", stride=2))
    # After a ReLU, padding with zeros is the same as PyTorch's padding with minus infinity.
    x = layers.MaxPooling2D(3, strides=2)(layers.ZeroPadding2D(1)(x))
    for stage in 1, 2, 3, 4:
        x = _block(x, weights, f"layer{stage}.0", stride=1 if stage == 1 else 2)
        x = _block(x, weights, f"layer{stage}.1", stride=1)
    return keras.Model(pixels, x, name="resnet18")


def _block(x: Tensor, weights: Weights, name: str, *, stride: int) -> Tensor:
    y = layers.ReLU()(_conv_and_norm(x, weights, f"{name}.conv1", f"{name}.bn1", stride=stride))
    y = _conv_and_norm(y, weights, f"{name}.conv2", f"{name}.bn2", stride=1)
    if stride > 1:
        x = _conv_and_norm(x, weights, f"{name}.downsample.0", f"{name}.downsample.1", stride=2)
    return layers.ReLU()(layers.Add()([x, y]))


def _conv_and_norm(x: Tensor, weights: Weights, conv: str, norm: str, *, stride: int) -> Tensor:
    kernel = weights[f"{conv}.weight"].transpose(2, 3, 1, 0)
    size, filters = kernel.shape[0], kernel.shape[3]
    if stride > 1 and size > 1:  # With a stride, "same" pads one side more than PyTorch does.
        x = layers.ZeroPadding2D(size // 2)(x)
    convolution = layers.Conv2D(
        filters, size, strides=stride, padding="same" if stride == 1 else "valid", use_bias=False
    )
    normalisation = layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
    x = normalisation(convolution(x))
    convolution.set_weights([kernel])
    parts = ("weight", "bias", "running_mean", "running_var")
    normalisation.set_weights([weights[f"{norm}.{part}"] for part in parts])
    return x


def main() -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    parser = argparse.ArgumentParser(description="Builds a Keras ResNet-18 with ImageNet weights.")
    parser.add_argument("out", metavar="OUT.keras")
    out = parser.parse_args().out
    model = resnet18(load_file(hf_hub_download(REPOSITORY, "model.safetensors")))
    model.save(out)
    print(f"{out}: {model.count_params():,} parameters from {REPOSITORY}")


if __name__ == "__main__":
    main()
