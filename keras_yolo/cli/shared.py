"""Help texts that several commands use."""

DATA = "a directory, a data.yaml, one label file such as a COCO .json, or tfds:NAME"
TRAINABLE_WEIGHTS = (
    "a run directory, a .keras file, a Darknet .weights file, or the bundled `coco` or `voc` "
    "(default: the newest run under runs/, else `coco`)"
)
WEIGHTS = f"a .tflite or .onnx file, a SavedModel, {TRAINABLE_WEIGHTS}"
SIZE = "the input size: one number for a square, or width x height (default: the model's)"
TILE = "also detect in overlapping tiles of N pixels, for small objects (default: the model's)"
