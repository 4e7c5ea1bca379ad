"""The convolutions of the paper's YOLO and Fast YOLO."""

from functools import partial

from keras import KerasTensor as Tensor
from keras import layers

from keras_yolo.models.backbones.base import PREFIX, SCALING_LAYER, BackboneSpec, Features
from keras_yolo.models.layers import PixelScaling, apply_darknet_conv

_POOL = None
# The filters, kernel size and stride of each convolution.
_DARKNET20_LAYERS = (
    *((64, 7, 2), _POOL, (192, 3, 1), _POOL),
    *((128, 1, 1), (256, 3, 1), (256, 1, 1), (512, 3, 1), _POOL),
    *((256, 1, 1), (512, 3, 1)) * 4,
    *((512, 1, 1), (1024, 3, 1), _POOL),
    *((512, 1, 1), (1024, 3, 1)) * 2,
)
_DARKNET6_LAYERS = tuple(
    layer for filters in (16, 32, 64, 128, 256, 512) for layer in ((filters, 3, 1), _POOL)
)


def _build_features(specs: tuple[tuple[int, int, int] | None, ...], images: Tensor) -> Features:
    x = PixelScaling([2 / 255] * 3, [-1] * 3, name=SCALING_LAYER)(images)
    features, stride, conv_count = {}, 1, 0
    for spec in specs:
        if spec is _POOL:
            x = layers.MaxPooling2D(name=f"{PREFIX}pool{conv_count}")(x)
            stride *= 2
        else:
            conv_count += 1
            x = apply_darknet_conv(x, *spec, name=f"{PREFIX}conv{conv_count}")
            stride *= spec[2]
        features[stride] = x
    return features


DARKNET20 = BackboneSpec(partial(_build_features, _DARKNET20_LAYERS))
DARKNET6 = BackboneSpec(partial(_build_features, _DARKNET6_LAYERS))
