"""Building a network with initial weights: random, ImageNet's, a stored model's or Darknet's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import keras

from keras_yolo import presets, weights_file
from keras_yolo.errors import UserError
from keras_yolo.files import StrPath
from keras_yolo.input_size import InputSize, SizeLike, parse_size
from keras_yolo.models import transfer
from keras_yolo.models.assembly import Backbone, assemble_network
from keras_yolo.models.backbones import get_backbone, pretrained
from keras_yolo.models.darknet import weights as darknet_weights
from keras_yolo.models.heads import CLASSIFIER, MODEL_HEADS, find_head
from keras_yolo.models.loading import load_model

_DEFAULT_CLASS_COUNTS = {"detect": 20, "classify": 1000}
_DARKNET_MODELS = ("fast-yolo", "yolo")


@dataclass(frozen=True)
class NetworkRequest:
    """The arguments of `build_network`. None leaves a choice to the weights or to a default."""

    stage: str
    classes: Sequence[str] | int | None  # their names or their count
    model: str | None = None
    backbone: Backbone | None = None
    size: SizeLike | None = None
    head_options: Mapping[str, int] = field(default_factory=dict)

    @property
    def model_name(self) -> str:
        return self.model or presets.DEFAULT_MODEL

    @property
    def resolved_backbone(self) -> Backbone:
        return self.backbone or presets.MODELS[self.model_name].backbone


@dataclass(frozen=True)
class InitialNetwork:
    """A network that is ready to train."""

    network: keras.Model
    backbone: str  # empty for a custom one
    description: str  # of its weights, for the training log


def initialize_network(request: NetworkRequest, weights: StrPath) -> InitialNetwork:
    """Build a network, and load as much of `weights` as fits it.

    Args:
        request: The network.
        weights: "none", "imagenet", timm's safetensors file or its directory, or a model that
            `load_model` accepts.
    """
    presets.require_choice("model", request.model_name, presets.MODELS)
    if weights == "none":
        return _build_untrained_network(request, "random weights")
    if callable(request.backbone):
        raise UserError("A custom `backbone` loads its own weights, so omit `weights`.")
    if weights == "imagenet":
        return _load_imagenet_weights(request, None)
    path = Path(weights).expanduser()
    path = path / pretrained.FILE_NAME if (path / pretrained.FILE_NAME).is_file() else path
    if path.suffix == ".safetensors":
        return _load_imagenet_weights(request, path)
    path = weights_file.locate(weights)
    load = _load_darknet_weights if path.suffix.lower() == ".weights" else _load_stored_weights
    result = load(request, path)
    is_bundled = path.parent == presets.BUNDLED_DIRECTORY
    source = f"the bundled {path.stem.upper()} model" if is_bundled else path
    return replace(result, description=f"{result.description} of {source}")


def _build_untrained_network(request: NetworkRequest, description: str) -> InitialNetwork:
    classes, backbone = request.classes, request.resolved_backbone
    classes = _DEFAULT_CLASS_COUNTS[request.stage] if classes is None else classes
    network = assemble_network(
        request.model_name,
        backbone,
        CLASSIFIER if request.stage == "classify" else MODEL_HEADS[request.model_name],
        parse_size(presets.STAGE_SIZES[request.stage] if request.size is None else request.size),
        len(classes) if isinstance(classes, Sequence) else classes,
        **request.head_options,
    )
    return InitialNetwork(network, backbone if isinstance(backbone, str) else "", description)


def _load_imagenet_weights(request: NetworkRequest, path: Path | None) -> InitialNetwork:
    spec, source = get_backbone(str(request.resolved_backbone)), str(path)
    if path is None:
        if not spec.weights:
            raise UserError(
                f"There are no ImageNet weights for {request.resolved_backbone}. Train it with "
                "`stage='classify'`, pass a Darknet .weights file, or use `weights='none'`."
            )
        path, source = pretrained.download_weights(spec.weights), spec.weights.repository
    result = _build_untrained_network(request, f"ImageNet weights ({source})")
    pretrained.load_backbone(result.network, path)
    if spec.post_load:
        spec.post_load(result.network)
    find_head(result.network).adapt_backbone(result.network)
    return result


def _load_stored_weights(request: NetworkRequest, path: Path) -> InitialNetwork:
    source = load_model(path)
    name = source.network.name
    # Names are compared, not graphs, so a model with an earlier version of its head is used whole.
    if (
        request.model in (None, name)
        and request.backbone in (None, source.backbone)
        and _has_requested_head(source.network, source.class_names, request)
    ):
        network = _adapt_network(source.network, source.class_names, request)
        return InitialNetwork(network, source.backbone, "all layers")
    if request.model in (None, name):
        model = name if name in presets.MODELS else None
        request = replace(request, model=model, backbone=request.backbone or source.backbone)
    if request.resolved_backbone != source.backbone or source.backbone not in presets.BACKBONES:
        raise UserError(
            f"{path}: these weights are for {name} with the backbone {source.backbone}, and do not "
            f"fit the backbone {request.resolved_backbone}. Omit `model` and `backbone`, or pass "
            "other `weights`."
        )
    result = _build_untrained_network(request, "the backbone")
    transfer.copy_backbone(source.network, result.network)
    find_head(result.network).adapt_backbone(result.network)
    return result


def _load_darknet_weights(request: NetworkRequest, path: Path) -> InitialNetwork:
    loaded = darknet_weights.load_weights(path)
    if loaded.class_count and not (request.model or request.backbone):
        class_names = darknet_weights.read_class_names(path, loaded.class_count)
        if _has_requested_head(loaded.network, class_names, request):
            count = len(loaded.loaded_layers)
            return InitialNetwork(
                _adapt_network(loaded.network, class_names, request),
                darknet_weights.BACKBONE,
                "all layers" if loaded.is_complete else f"the {count} convolutions",
            )
    models = [request.model] if request.model else _DARKNET_MODELS
    for model in models:
        candidate = replace(request, model=model)
        probe = assemble_network(
            model, candidate.resolved_backbone, CLASSIFIER, InputSize(64, 64), 1
        )
        if darknet_weights.matches_backbone(loaded, probe):
            result = _build_untrained_network(candidate, "the backbone")
            darknet_weights.copy_backbone(loaded, result.network)
            return result
    raise UserError(
        f"{path}: its convolutions do not fit the backbone of {' or '.join(models)}. "
        "Put a detector's .cfg beside it and omit `model`."
    )


def _has_requested_head(
    network: keras.Model, class_names: Sequence[str], request: NetworkRequest
) -> bool:
    head = find_head(network)
    options = head.read_options(network, len(class_names))
    return (head is CLASSIFIER) == (request.stage == "classify") and all(
        request.head_options.get(name, value) == value for name, value in options.items()
    )


def _adapt_network(
    network: keras.Model, class_names: Sequence[str], request: NetworkRequest
) -> keras.Model:
    classes = request.classes
    if isinstance(classes, Sequence):
        network = transfer.replace_classes(network, class_names, classes)
    elif classes is not None and classes != len(class_names):
        names = [f"unnamed class {index}" for index in range(classes)]
        network = transfer.replace_classes(network, class_names, names)
    return transfer.resize_network(network, request.size)
