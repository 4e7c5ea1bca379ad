"""The backbones. Each module defines a `BackboneSpec`, which `presets.BACKBONES` names."""

import pkgutil

from keras_yolo import presets
from keras_yolo.models.backbones.base import BackboneSpec


def get_backbone(name: str) -> BackboneSpec:
    """Return the backbone with this `name`, or raise a `UserError` that lists the names."""
    presets.require_choice("backbone", name, presets.BACKBONES)
    return pkgutil.resolve_name(f"{__name__}.{presets.BACKBONES[name]}")
