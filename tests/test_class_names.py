import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from keras_yolo.class_names import map_class_indices, merge_class_names
from keras_yolo.records import Sample, Split, join

NAMES = st.lists(st.sampled_from(["sofa", "couch", "Couch", "tv", "tvmonitor", "cat"]), unique=True)


def test_voc_and_coco_spellings_match():
    indices = map_class_indices(
        ["sofa", "Person", "helmet", "tv"], ["tvmonitor", "person", "couch"]
    )
    assert indices.tolist() == [2, 1, -1, 0]


@given(NAMES, NAMES)
def test_merging_keeps_the_classes_of_one_list_distinct(first, second):
    merged = merge_class_names(first, second)
    indices = map_class_indices(second, merged)
    assert merged[: len(first)] == first
    assert len(set(indices)) == len(second) and (indices >= 0).all()
    assert all(merged[i] == name for name, i in zip(second, indices, strict=True) if name in first)


def test_joined_datasets_record_the_classes_that_they_do_not_declare():
    def build_split(class_names):
        flags = np.zeros(1, bool)
        sample = Sample(0, "a.jpg", (9, 9), np.ones((1, 4)), np.array([0]), flags, flags)
        return Split("train", [sample], class_names)

    splits = [build_split(["cat", "couch", "dog"]), build_split(["sofa", "cow"])]
    joined = join(splits, separate_datasets=True).with_classes(["cow"])
    assert joined.class_names == ["cow", "cat", "couch", "dog"]
    assert [sample.labels.tolist() for sample in joined.samples] == [[1], [2]]
    assert [sample.unlabelled_classes for sample in joined.samples] == [(0,), (1, 3)]
