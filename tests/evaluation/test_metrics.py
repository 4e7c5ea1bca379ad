"""Precision, recall, mAP50 and mAP50-95, and the report that shows them."""

import json
from dataclasses import replace

import numpy as np
import pytest
from builders import (
    CAT,
    DOG,
    build_coco_document,
    build_detections,
    build_split_from_objects,
    write_file,
    write_flat_voc,
    write_json,
)
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import keras_yolo
from keras_yolo import open_dataset
from keras_yolo.evaluation import error_analysis, matching, results_files
from keras_yolo.evaluation.scoring import compute_map

BACKGROUND_BOX = (90, 0, 99, 5)


def write_results(directory, **lines_by_class):
    """Each line is (image id, score, object)."""
    for name, lines in lines_by_class.items():
        rows = (
            f"{id} {score} {x + 1} {y + 1} {x2} {y2}\n" for id, score, (*_, x, y, x2, y2) in lines
        )
        write_file(f"{directory}/comp4_det_all_{name}.txt", "".join(rows))
    return directory


@pytest.mark.parametrize("seed", range(8))
def test_metrics_equal_pycocotools(seed):
    random = np.random.default_rng(seed)

    def sample_object():
        # A coarse grid gives equal IoUs, and IoUs that equal a threshold.
        corner = random.integers(0, 4, 2) * 4
        size = random.integers(4, 9, 2) * 4
        return (random.choice(["cat", "dog"]), *corner.tolist(), *(corner + size).tolist())

    document = build_coco_document(
        {f"{n}.jpg": [sample_object() for _ in range(n)] for n in range(12)}
    )
    random.shuffle(document["images"])
    for annotation in document["annotations"]:
        annotation.update(iscrowd=int(random.random() < 0.1), area=100)
    results = [
        {
            "image_id": image["id"],
            "category_id": {"cat": 3, "dog": 18}[name],
            "bbox": [x, y, x2 - x, y2 - y],
            "score": round(random.random(), 2),
        }
        for image in document["images"]
        for name, x, y, x2, y2 in (sample_object() for _ in range(random.choice([0, 9, 9, 230])))
    ]
    truth = COCO(write_json("set/val.json", document))
    expected = COCOeval(truth, truth.loadRes(str(write_json("results.json", results))), "bbox")
    expected.evaluate(), expected.accumulate(), expected.summarize()

    actual = keras_yolo.evaluate(results="results.json", data="set/val.json")
    means = [actual.overall["mAP50-95"], actual.overall["mAP50"]]
    assert means == pytest.approx(expected.stats[:2], abs=1e-9) and min(means) > 0
    for name, category_id in (("cat", 3), ("dog", 18)):
        true_positive_count = detection_count = 0
        for image in filter(None, expected.evalImgs):
            if (image["category_id"], image["aRng"]) == (category_id, expected.params.areaRng[0]):
                is_selected = np.array(image["dtScores"]) > actual.overall["at score"]
                is_selected &= ~image["dtIgnore"][0]
                true_positive_count += np.count_nonzero(image["dtMatches"][0][is_selected])
                detection_count += is_selected.sum()
        row = actual.by_class[name]
        assert row["precision"] == pytest.approx(true_positive_count / detection_count)
        assert row["recall"] == pytest.approx(true_positive_count / actual.objects[name])


def test_precision_and_recall_are_at_the_printed_threshold(cli):
    write_flat_voc("set", 2)
    # The dog's only true positive scores below the false positives of the cat.
    cats = [("p0", 0.9, CAT), ("p1", 0.8, CAT), *[("p0", 0.5, BACKGROUND_BOX)] * 9]
    write_results("results", cat=cats, dog=[("p0", 0.1, DOG)])
    _, output, _ = cli("evaluate", "--results", "results", "--data", "set")
    rows = {line.split()[0]: line.split()[1:] for line in output.splitlines() if line}
    assert "score threshold 0.65," in output
    assert rows["class"][1:5] == ["precision", "recall", "mAP50", "mAP50-95"]
    assert (rows["cat"][1:3], rows["dog"][1:3]) == (["1.000", "1.000"], ["0.000", "0.000"])
    assert rows["(all)"][:3] == ["4", "0.500", "0.500"]


def test_threshold_weights_classes_equally():
    write_flat_voc("set", 1, [*[("cat", 5 * n, 0, 5 * n + 4, 9) for n in range(10)], DOG])
    cats = [("p0", 0.9, (5 * n, 0, 5 * n + 4, 9)) for n in range(10)]
    cats += [("p0", 0.5, BACKGROUND_BOX)] * 3
    write_results("results", cat=cats, dog=[("p0", 0.2, DOG)])
    assert keras_yolo.evaluate(results="results", data="set").overall["at score"] < 0.2


def test_coco_detection_cap_follows_the_data(cli):
    objects = [("cat", 5 * x, 8 * y, 5 * x + 4, 8 * y + 7) for x in range(20) for y in range(10)]
    write_flat_voc("set", 1, objects)
    write_results("results", cat=[("p0", 0.9, item) for item in objects])
    _, output, _ = cli("evaluate", "--results", "results", "--data", "set", "--metric", "coco")
    assert "mAP 1.0000" in output and "raised to 300" in output and "AR300 1.000" in output
    assert keras_yolo.evaluate(results="results", data="set").overall["mAP50-95"] == 1


@pytest.mark.parametrize("metric", ["voc12", "coco"])
def test_detections_of_unlabelled_classes_are_ignored(metric):
    split = build_split_from_objects([CAT], [DOG])
    split = replace(
        split, samples=[replace(split.samples[0], unlabelled_classes=(1,)), split.samples[1]]
    )
    all_detections = [build_detections((0.9, DOG), (0.8, CAT)), build_detections((0.7, DOG))]
    assert compute_map(split, all_detections, metric).mean == pytest.approx(1)
    assert (
        error_analysis.compute_confusion_matrix(split, all_detections, 0.5).tolist()
        == np.diag([1, 1, 0]).tolist()
    )
    assert (
        error_analysis.compute_error_fractions(
            split, all_detections, matching.match(split, all_detections), []
        )["correct"]
        == 1
    )


def test_joined_datasets_are_scored_on_their_own_classes():
    (
        write_flat_voc("a", 1, [CAT]),
        write_file("b/q.xml", (write_flat_voc("c", 1) / "p0.xml").read_text()),
    )
    write_results(
        "results", cat=[("p0", 0.8, CAT), ("q", 0.8, CAT)], dog=[("p0", 0.9, DOG), ("q", 0.7, DOG)]
    )
    evaluation = keras_yolo.evaluate(results="results", data=["a", "b"])
    assert evaluation.mAP == evaluation.overall["precision"] == evaluation.overall["mAP50-95"] == 1


def test_report_has_only_the_dataset_classes_in_their_own_spelling():
    write_flat_voc("set", 1, [("sofa", *CAT[1:])])
    write_results("results", couch=[("p0", 0.5, CAT)], zebra=[("p0", 0.9, DOG)])
    evaluation = keras_yolo.evaluate(results="results", data="set")
    assert (evaluation.AP, evaluation.source) == ({"sofa": 1}, "results")


def test_long_and_case_differing_class_names_round_trip(tmp_path):
    names = ("猫" * 90, "猫" * 89 + "犬", "Cat", "cat")
    split = build_split_from_objects([], names=names)
    all_detections = [build_detections(*((0.5, (name, 1, 2, 3, 4)) for name in names), names=names)]
    results_files.write(tmp_path / "out", split, all_detections)
    assert len({path.name.casefold() for path in tmp_path.glob("out/comp4*")}) == 4
    assert sorted(results_files.read(tmp_path / "out", split)[0].names) == sorted(names)


def test_mistakes_list_false_positives_and_false_negatives_with_file_names():
    from keras_yolo.evaluation import mistakes, plots
    from keras_yolo.evaluation.metrics import compute_metrics

    split = open_dataset(write_flat_voc("set", 2)).split("all")
    all_detections = [
        build_detections((0.9, ("cat", *BACKGROUND_BOX)), (0.8, CAT), (0.8, DOG)),
        build_detections((0.8, CAT), (0.1, ("cat", *DOG[1:]))),
    ]
    metrics = compute_metrics(split, all_detections)
    sections = {
        "false positives": mistakes.find_false_positives(split, all_detections, metrics, [], 12)[0],
        "false negatives": mistakes.find_false_negatives(split, metrics, 12)[0],
    }
    figure = plots.plot_mistakes(sections, split.class_names)
    captions = [[text.get_text() for text in axes.texts[-2:]] for axes in figure.axes]
    assert captions == [["0.90 background: cat", "p0.jpg"], ["missed: dog", "p1.jpg"]]
    assert sections["false positives"][0].load_crop()[1].tolist() == [52, 0, 100, 48]


def test_report_with_a_long_cjk_class_name(cli, tmp_path):
    write_flat_voc("set", 1, [(name := "猫" * 90, *CAT[1:])])
    record = {"image_id": "p0", "category_id": 1, "bbox": [10, 20, 40, 40], "score": 0.5}
    write_json("results.json", [record])
    status, _, _ = cli("evaluate", "--results", "results.json", "--data", "set", "--out", "report")
    assert status == 0 and (tmp_path / "report/f1.png").is_file()
    assert json.loads((tmp_path / "report/evaluation.json").read_text())["AP"] == {name: 1}
