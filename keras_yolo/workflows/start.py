"""The network that a training starts from, and the rule for its default weights."""

from collections.abc import Sequence
from dataclasses import replace

from keras_yolo import presets, weights_file
from keras_yolo.models.backbones import get_backbone
from keras_yolo.models.heads import find_head
from keras_yolo.models.initialization import InitialNetwork, NetworkRequest, initialize_network
from keras_yolo.runs import Options


def select_weights(options: Options, allow_download: bool = True) -> str:
    """Return `options.weights`, or else the best available: bundled, ImageNet's or none.

    Args:
        options: The options of a training.
        allow_download: Whether ImageNet weights may be the default.
    """
    if options.weights:
        return options.weights
    preset = presets.MODELS[options.model or presets.DEFAULT_MODEL]
    backbone = options.backbone or preset.backbone
    is_default = replace(preset, backbone=backbone) == presets.MODELS[presets.DEFAULT_MODEL]
    if is_default and options.stage == "detect":
        return weights_file.DEFAULT
    return "imagenet" if allow_download and get_backbone(backbone).weights else "none"


def create_initial_network(options: Options, class_names: Sequence[str]) -> InitialNetwork:
    """Build the network that `options` describe, for `class_names`, with its initial weights."""
    weights = select_weights(options)
    request = NetworkRequest(
        options.stage or "detect", class_names, options.model, options.backbone, options.size
    )
    initial = initialize_network(request, weights)
    if weights == "none" and find_head(initial.network).uses_paper_recipe:
        advice = (
            "The paper pretrains on ImageNet first, so expect a low mAP without "
            "`stage='classify'` or Darknet weights"
        )
        return replace(initial, description=f"{initial.description}. {advice}")
    return initial
