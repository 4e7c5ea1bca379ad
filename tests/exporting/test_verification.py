from dataclasses import replace

import numpy as np
import pytest
from builders import CAT, DOG, build_detections, build_split_from_objects

from keras_yolo.evaluation import scoring
from keras_yolo.exporting.verification import Verification, estimate_standard_error

EXACT = Verification(1, 1, agreement=1, score_error=0, mAP=0.6, keras_mAP=0.6)


@pytest.mark.parametrize(
    ("changes", "violation", "is_unusable"),
    [
        ({"mAP": 0.592}, None, False),
        ({"mAP": 0.585, "mAP_standard_error": 0.008}, None, False),
        ({"mAP": 0.585, "mAP_standard_error": 0.002}, "loses 1.5 ± 0.2 points", False),
        ({"mAP": 0.2}, "loses 40.0", True),
        ({"agreement": 0.8}, "only 80%", False),
        ({"score_error": 0.06}, "score error is 0.06", False),
        ({"score_error": 0.3}, "score error is 0.30", True),
        ({"score_error": np.nan}, "score error is nan", True),
    ],
)
def test_tolerances(changes, violation, is_unusable):
    verification = replace(EXACT, **changes)
    message = verification.find_tolerance_violation()
    assert violation in message if violation else message is None
    assert verification.is_unusable == is_unusable


def test_bootstrap_error_matches_std_over_independent_datasets():
    random = np.random.default_rng(0)
    split = build_split_from_objects(*[[CAT, DOG]] * 40)
    candidates = (CAT, DOG, ("cat", 60, 0, 90, 10), ("dog", 0, 0, 20, 10))

    def sample_model_pair():
        scores = random.random((len(split), 4)) + np.array([0.3, 0.3, 0, 0])
        return [
            [build_detections(*zip(row, candidates, strict=True)) for row in each]
            for each in (scores, scores + random.normal(0, 0.1, scores.shape))
        ]

    pairs = [sample_model_pair() for _ in range(40)]
    maps = np.array([[scoring.compute_map(split, x, "voc12").mean for x in pair] for pair in pairs])
    estimates = [estimate_standard_error(split, *pair) for pair in pairs[:5]]
    assert np.mean(estimates) == pytest.approx(np.std(maps[:, 0] - maps[:, 1]), rel=0.3)
    assert estimate_standard_error(split, pairs[0][0], pairs[0][0]) == 0
