import json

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
    write_image,
    write_json,
)
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import keras_yolo
from keras_yolo import UserError
from keras_yolo.evaluation import combination, error_analysis, matching, results_files
from keras_yolo.evaluation.scoring import compute_map

NOWHERE = ("cat", 90, 0, 99, 5)


def test_both_voc_protocols_by_hand():
    # Right, wrong, right, of three objects: precision 1 up to recall 1/3, then 2/3 up to 2/3.
    split = build_split_from_objects([CAT], [CAT], [CAT])
    all_detections = [
        build_detections((0.9, CAT), (0.8, NOWHERE)),
        build_detections((0.7, CAT)),
        build_detections(),
    ]
    assert compute_map(split, all_detections, "voc12").mean == pytest.approx(1 / 3 + 2 / 9)
    assert compute_map(split, all_detections, "voc07").mean == pytest.approx((4 + 3 * 2 / 3) / 11)
    assert compute_map(split, all_detections, "voc07").by_class["dog"] is None


def test_average_precision_uses_precision_envelope():
    # Wrong, right, right: precision 1/2 at half the recall, lifted to the 2/3 that follows.
    split = build_split_from_objects([CAT], [CAT])
    all_detections = [build_detections((0.9, NOWHERE), (0.8, CAT)), build_detections((0.7, CAT))]
    assert compute_map(split, all_detections, "voc12").mean == pytest.approx(2 / 3)
    assert compute_map(split, all_detections, "voc07").mean == pytest.approx(2 / 3)


def test_a_duplicate_never_falls_back_to_a_second_object():
    split = build_split_from_objects([CAT, ("cat", 12, 20, 52, 60)])
    assert matching.match(split, [build_detections((0.9, CAT), (0.8, CAT))]).correct.tolist() == [
        True,
        False,
    ]


def test_iou_equal_to_the_threshold_is_a_match():
    assert matching.match(
        build_split_from_objects([CAT]), [build_detections((1, ("cat", 10, 20, 30, 60)))]
    ).correct.all()


@pytest.mark.parametrize("metric", ["voc07", "voc12", "coco"])
def test_difficult_objects_and_crowds_are_ignored(metric):
    split = build_split_from_objects(
        [CAT], [(*CAT, "difficult")], [("cat", 0, 0, 100, 80, "crowd")]
    )
    all_detections = [
        build_detections((0.5, CAT)),
        build_detections((0.9, CAT)),
        build_detections((0.8, CAT), (0.7, NOWHERE)),
    ]
    assert compute_map(split, all_detections, metric).mean == pytest.approx(1)


@pytest.mark.parametrize("metric", ["voc07", "voc12", "coco"])
def test_no_detections_score_zero(metric):
    assert compute_map(build_split_from_objects([CAT]), [build_detections()], metric).mean == 0


def test_coco_equals_pycocotools_run_directly():
    random = np.random.default_rng(0)

    def sample_object():
        corner = random.integers(0, 40, 2)
        return (
            random.choice(["cat", "dog"]),
            *corner.tolist(),
            *(corner + random.integers(5, 70, 2)).tolist(),
        )

    document = build_coco_document(
        {f"{n}.jpg": [sample_object() for _ in range(4)] for n in range(30)}
    )
    results = []
    for item in document["annotations"]:
        item.update(
            iscrowd=int(random.random() < 0.1), area=item["bbox"][2] * item["bbox"][3] * 0.7
        )
        for _ in range(2):
            box = np.abs(item["bbox"] + random.normal(0, 3, 4)).tolist()
            ids = {key: item[key] for key in ("image_id", "category_id")}
            results.append(ids | {"bbox": box, "score": round(random.random(), 1)})
    truth = COCO(write_json("set/val.json", document))
    direct = COCOeval(truth, truth.loadRes(str(write_json("results.json", results))), "bbox")
    direct.evaluate(), direct.accumulate(), direct.summarize()

    actual = keras_yolo.evaluate(results="results.json", data="set/val.json", metric="coco")
    figures = [actual.mAP, *(actual.overall[name] for name in ("AP50", "AP75", "AP small"))]
    assert figures == pytest.approx(direct.stats[:4], abs=1e-9) and 0.1 < actual.mAP < 0.9


def test_each_error_category():
    names = ("cat", "dog", "sofa")
    sofa, moved = ("sofa", 0, 70, 20, 80), ("cat", 10, 45, 35, 60)
    split = build_split_from_objects([CAT, ("dog", 60, 8, 90, 72), sofa], names=names)
    guesses = [CAT, CAT, moved, ("cat", 60, 8, 90, 72), ("cat", *sofa[1:]), NOWHERE]
    all_detections = [
        build_detections(*((0.9 - n / 10, guess) for n, guess in enumerate(guesses)), names=names)
    ]
    matches = matching.match(split, all_detections)
    kinds = error_analysis.categorize_errors(
        split, all_detections, matches, np.arange(6), error_analysis.VOC_SIMILAR
    )
    assert kinds.tolist() == [0, 1, 1, 2, 3, 4]
    assert error_analysis.categorize_errors(
        split, all_detections, matches, np.array([3]), []
    ).tolist() == [3]


def test_error_fractions_count_the_best_detections_and_weight_classes_equally():
    split = build_split_from_objects([CAT, DOG], [CAT])
    detections = [
        build_detections((0.9, CAT), (0.8, NOWHERE), (0.7, DOG)),
        build_detections((0.1, CAT)),  # the third detection of a class with two objects
    ]
    matches = matching.match(split, detections)
    fractions = error_analysis.compute_error_fractions(split, detections, matches, [])
    assert list(fractions.values()) == [0.75, 0, 0, 0, 0.25]


def test_confusion_matrix():
    all_detections = [build_detections((0.9, ("dog", *CAT[1:])), (0.8, NOWHERE), (0.1, DOG))]
    matrix = error_analysis.compute_confusion_matrix(
        build_split_from_objects([CAT, DOG]), all_detections, threshold=0.5
    )
    assert matrix.tolist() == [[0, 1, 0], [0, 0, 1], [1, 0, 0]]


def test_boosting_only_raises_what_the_partner_confirms():
    boosted = combination.boost(
        build_detections((0.6, NOWHERE), (0.5, CAT), (0.4, DOG)),
        build_detections((0.8, CAT), (0.9, ("cat", *DOG[1:]))),
        weight=0.5,
        min_iou=0.5,
    )
    assert boosted.scores.tolist() == pytest.approx([0.9, 0.6, 0.4])


def test_merge_adds_the_partners_unmatched_detections(tmp_path):
    write_flat_voc("set", 2)
    for directory, lines in (("own", {"cat": CAT}), ("partner", {"cat": CAT, "dog": DOG})):
        for name, (_, *box) in lines.items():
            rows = (f"{image} 0.5 {' '.join(map(str, box))}\n" for image in ("p0", "p1"))
            write_file(f"{directory}/comp4_det_all_{name}.txt", "".join(rows))
    both = keras_yolo.evaluate(results="own", boost_with="partner", data="set", out="out")
    assert (both.combination.combined, both.combination.merged) == (0.5, 1)
    merged = json.loads((tmp_path / "out/merged.json").read_text())
    assert [item["category_name"] for item in merged] == ["cat", "dog"] * 2


@pytest.mark.parametrize("path", ["out", "out/detections.json"])
def test_results_files_round_trip(path, tmp_path):
    names = ("../a/b_c", "猫 100%")
    split = build_split_from_objects([], [], names=names)
    all_detections = [
        build_detections(names=names),
        build_detections(
            (0.75, (names[0], 0.25, 2, 30, 40)), (0.5, (names[1], 1, 2, 3, 4)), names=names
        ),
    ]
    results_files.write(tmp_path / "out", split, all_detections)
    assert list(map(list, results_files.read(tmp_path / path, split))) == list(
        map(list, all_detections)
    )
    assert [item.name for item in tmp_path.iterdir()] == ["out"]


def test_report_with_special_characters_in_class_names(cli, tmp_path):
    write_flat_voc("set/val", 2, [("$\\bad{猫$", *CAT[1:]), ("_dog", *DOG[1:])])
    write_file("results/comp4_det_val__dog.txt", "p0 0.9 41 9 90 72\r\n\r\np1 0.8 1 1 9 9\r\n")
    status, output, _ = cli(
        "evaluate", "--results", "results", "--data", "set", "--errors", "--out", "report", "--json"
    )
    assert status == 0 and json.loads(output)["AP"] == {"$\\bad{猫$": 0, "_dog": 0.5}
    written = {path.name for path in (tmp_path / "report").iterdir()}
    assert {"precision-recall.png", "confusion.png", "errors.png", "mistakes.jpg"} < written


def test_unlabelled_split_gives_results_files_and_no_map(tmp_path):
    write_flat_voc("set/train", 1), write_image("set/test/x.jpg")
    write_file("in/comp4_det_test_cat.txt", "x 0.5 1 1 9 9\n")
    assert keras_yolo.evaluate(results="in", data="set").mAP is None
    assert (
        tmp_path / "results/comp4_det_test_cat.txt"
    ).read_text() == "x 0.5 1.00 1.00 9.00 9.00\n"


@pytest.mark.parametrize(
    ("line", "cause"), [("zzz 0.5 1 1 9 9", "'zzz'"), ("p0 0.5 1 1 9", "line 1")]
)
def test_bad_results_are_refused(line, cause):
    write_flat_voc("set/val", 1)
    with pytest.raises(UserError, match=cause):
        keras_yolo.evaluate(results=write_file("in/comp4_det_val_cat.txt", line).parent, data="set")
