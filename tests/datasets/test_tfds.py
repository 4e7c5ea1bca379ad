"""The real `voc` and `coco` builders, prepared from local files."""

from unittest import mock

import numpy as np
import pytest
from builders import CAT, DOG, build_coco_document, prepare_tfds_voc, write_image, write_json

from keras_yolo import UserError, images, open_dataset


@pytest.fixture(autouse=True)
def _temporary_data_directory(tmp_path, monkeypatch):
    # tfds reads TFDS_DATA_DIR only at import. The default is the user's own prepared datasets.
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(tmp_path / "prepared"))


def test_voc_builder(tmp_path, monkeypatch):
    devkit = prepare_tfds_voc(tmp_path, monkeypatch)
    split = open_dataset("tfds:voc/2007").split("trainval")

    assert sorted(sample.id for sample in split.samples) == ["a", "b", "c"]
    for sample in split.samples:
        assert [split.class_names[label] for label in sample.labels] == ["cat", "dog"]
        np.testing.assert_allclose(sample.boxes, [CAT[1:], DOG[1:]], atol=0.01)
        assert (
            images.read_encoded_bytes(sample.source)
            == (devkit / f"JPEGImages/{sample.id}.jpg").read_bytes()
        )
    with pytest.raises(UserError, match="`label`"):
        open_dataset("tfds:voc/2007", "classify")
    assert (tmp_path / "prepared/voc/2007").is_dir()


def test_unavailable_dataset_error_suggests_a_local_directory():
    with pytest.raises(UserError, match="could not be prepared.*`data='VOCdevkit"):
        open_dataset("tfds:no_such_set")


def test_coco_builder_keeps_category_ids_and_areas(tmp_path):
    import tensorflow_datasets as tfds

    ids = [id for id in range(1, 91) if id not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
    categories = [({17: "cat", 18: "dog", 90: "toothbrush"}.get(id, f"c{id}"), id) for id in ids]
    document = build_coco_document({"a.jpg": [CAT, DOG]}, categories)
    for annotation, area in zip(document["annotations"], (700, 900), strict=True):
        annotation |= {"area": area, "iscrowd": 0}
    for split in ("train", "val", "test"):
        write_image(f"coco/{split}2017/a.jpg")
        prefix = "image_info" if split == "test" else "instances"
        write_json(f"coco/annotations/{prefix}_{split}2017.json", document)
    with mock.patch.object(
        tfds.download.DownloadManager,
        "download_and_extract",
        side_effect=lambda urls: dict.fromkeys(urls, tmp_path / "coco"),
    ):
        split = open_dataset("tfds:coco/2017").split("val")
    assert split.category_ids == dict(categories)
    assert split.samples[0].areas.tolist() == [700, 900]
