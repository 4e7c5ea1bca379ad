"""ImageNet weights for the backbones, from timm's safetensors files."""

import re
from pathlib import Path

import keras
import numpy as np
from safetensors import SafetensorError, safe_open

from keras_yolo.errors import UserError, format_cause
from keras_yolo.models.backbones.base import PREFIX, PinnedWeights, get_backbone_layers
from keras_yolo.models.layers import ConvNorm, Gain

FILE_NAME = "model.safetensors"
# These substitutions turn timm's name of a convolution into that of its batch norm.
_NORM_NAMES = ((r"conv_stem|(?<=\d_)conv$", "bn1"), ("conv", "bn"), ("sample_0", "sample_1"))


def download_weights(weights: PinnedWeights) -> Path:
    """Return the file of `weights`, from the Hugging Face cache or hub."""
    import huggingface_hub as hub
    from huggingface_hub import constants

    # By default, the client reports the installed libraries to the hub, and sends any token.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    # Its HTTP library overflows on a timeout above 24 days, which users set to mean none.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)
    try:
        return Path(
            hub.hf_hub_download(
                weights.repository, FILE_NAME, revision=weights.revision, token=False
            )
        )
    except Exception as error:  # The client passes on the errors of its HTTP library.
        raise UserError(
            f"{weights.repository} could not be downloaded ({format_cause(error)}). Fetch its "
            f"{FILE_NAME} from huggingface.co and pass its directory as `weights`, or use "
            "`weights='none'`."
        ) from error


def load_backbone(network: keras.Model, path: Path) -> None:
    """Set the backbone weights of `network` from timm's safetensors file at `path`."""
    try:
        with safe_open(path, "numpy") as file:
            keys = {key.replace(".", "_"): key for key in file.keys()}  # noqa: SIM118
            for layer in get_backbone_layers(network):
                if isinstance(layer, Gain):  # timm has no such layer.
                    continue
                kernel, *vectors = (file.get_tensor(keys[name]) for name in _list_tensors(layer))
                is_depthwise = isinstance(layer, ConvNorm) and not layer.filters
                axes = (2, 3, 0, 1) if is_depthwise else (2, 3, 1, 0)
                layer.set_weights([np.transpose(kernel, axes), *vectors])
    except (KeyError, ValueError, OSError, SafetensorError) as error:
        raise UserError(
            f"{path}: not timm's weights for this backbone ({format_cause(error)}). "
            "Choose the `backbone` that they belong to."
        ) from error


def _list_tensors(layer: keras.Layer) -> list[str]:
    conv = layer.name.removeprefix(PREFIX)
    if not isinstance(layer, ConvNorm):
        return [f"{conv}_weight", f"{conv}_bias"]
    norm = conv
    for pattern, replacement in _NORM_NAMES:
        norm = re.sub(pattern, replacement, norm)
    statistics = ("weight", "bias", "running_mean", "running_var")
    return [f"{conv}_weight", *(f"{norm}_{name}" for name in statistics)]
