"""The table of label formats. A new format is one module here and one row below."""

from keras_yolo.datasets.formats import (
    coco,
    create_ml,
    cvat,
    label_studio,
    labelme,
    tensorflow_csv,
    voc,
    yolo,
)
from keras_yolo.datasets.formats.reader import Reader

# The order decides between formats that label equally many images of one directory.
READERS = (
    Reader("VOC XML", ".xml", voc.probe, voc.read, per_image=True),
    Reader("LabelMe JSON", ".json", labelme.probe, labelme.read, per_image=True),
    Reader("COCO JSON", ".json", coco.probe, coco.read),
    Reader("CVAT XML", ".xml", cvat.probe, cvat.read),
    Reader("Create ML JSON", ".json", create_ml.probe, create_ml.read),
    Reader("Label Studio JSON", ".json", label_studio.probe, label_studio.read),
    Reader("TensorFlow CSV", ".csv", tensorflow_csv.probe, tensorflow_csv.read),
    Reader(yolo.FORMAT, ".txt", yolo.probe, yolo.read, per_image=True),
)
FORMAT_NAMES = ", ".join(reader.name for reader in READERS)
