"""Rescaling a pretrained backbone for the paper's SGD, without changing what it detects."""

import math

import keras
import numpy as np
from keras import KerasTensor as Tensor

from keras_yolo.models.backbones.base import PREFIX, get_backbone_layers
from keras_yolo.models.layers import NORM_EPSILON, ConvNorm


def normalize_output(network: keras.Model) -> None:
    """Scale the backbone's last feature map, if a ReLU ends it, to a standard deviation near 1.

    The grid head has no batch norm, and would barely learn from MobileNet's 1/8.
    """
    layers = [layer for layer in network.layers if layer.name.startswith(PREFIX)]
    producers = {layer.output: layer for layer in layers}
    # The output is one layer's, or the sum of the residual branches of the last stage.
    branches: list[ConvNorm] = []
    scaled_tensors: list[Tensor] = [layers[-1].output]
    for tensor in scaled_tensors:
        if isinstance(layer := producers[tensor], ConvNorm):
            branches.append(layer)
        elif isinstance(layer, keras.layers.Add | keras.layers.ReLU):
            scaled_tensors += keras.tree.flatten(layer.input)
    if not branches or branches[0].activation == "leaky":
        return
    gammas = np.stack([branch.gamma.numpy() for branch in branches])
    # The branches are partly correlated, so take the geometric mean of the two extreme cases.
    scale = np.sqrt(np.linalg.norm(gammas, 2, axis=0) * np.linalg.norm(gammas, 1, axis=0))
    mean = sum(branch.beta.numpy() for branch in branches)
    normalized = np.random.default_rng(0).standard_normal((1000, 1))
    std = np.maximum(normalized * scale + mean, 0).std()
    for weight in (x for branch in branches for x in (branch.gamma, branch.beta)):
        weight.assign(weight.numpy() / std)
    for layer in layers:
        if isinstance(layer, ConvNorm) and layer.input in scaled_tensors:
            _scale_statistics(layer, 1 / std)


def shrink_kernels(network: keras.Model) -> None:
    """Reduce each backbone kernel that a batch norm follows to at most He's scale.

    Under SGD, such a kernel turns at a rate inverse to its squared norm. timm's ResNets were
    trained with LAMB, and their kernels are up to 10 times He's, so they would stay frozen.
    """
    for layer in get_backbone_layers(network):
        if isinstance(layer, ConvNorm) and layer.filters:
            kernel = layer.kernel.numpy()
            factor = min(math.sqrt(2 * layer.filters) / np.linalg.norm(kernel), 1)
            layer.kernel.assign(kernel * factor)
            _scale_statistics(layer, factor)


def _scale_statistics(layer: ConvNorm, factor: float) -> None:
    """Keep the output of `layer` when the result of its convolution is multiplied by `factor`."""
    layer.mean.assign(layer.mean.numpy() * factor)
    layer.variance.assign((layer.variance.numpy() + NORM_EPSILON) * factor**2 - NORM_EPSILON)
