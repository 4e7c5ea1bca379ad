"""Real detectors' results on VOC 2007 test."""

import json
import tarfile

import pytest
from builders import run_python

import keras_yolo


@pytest.fixture(scope="module")
def published_results(real_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("published")
    for name in ("VOC2007", "tiny-yolo", "ssd300"):
        with tarfile.open(real_data / f"voc2007-test-results/{name}.tar.xz") as archive:
            archive.extractall(directory / name, filter="data")
    return directory


def test_tiny_yolo_scores_as_its_author_measured_without_tensorflow(published_results, real_data):
    program = (
        "import sys; sys.modules['tensorflow'] = sys.modules['keras'] = None\n"
        "from keras_yolo.cli import main; sys.exit(main())"
    )
    options = (
        "--results",
        published_results / "tiny-yolo",
        "--data",
        published_results / "VOC2007",
    )
    actual = json.loads(
        run_python("-c", program, "evaluate", *options, "--metric", "voc07", "--json").stdout
    )
    authors = json.loads((real_data / "voc2007-test-results/tiny-yolo-authors-ap.json").read_text())
    assert actual["mAP"] == pytest.approx(0.539744, abs=2e-6)
    assert actual["AP"] == pytest.approx(authors["AP"], abs=1e-4)


def test_area_ap(published_results):
    result = keras_yolo.evaluate(
        results=published_results / "tiny-yolo", data=published_results / "VOC2007"
    )
    assert result.mAP == pytest.approx(0.544145, abs=2e-6)
