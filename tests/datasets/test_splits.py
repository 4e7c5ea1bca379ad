import shutil
from pathlib import Path

import pytest
from builders import CAT, DOG, write_file, write_flat_voc, write_image
from label_files import format_coco, format_csv

from keras_yolo import UserError, open_dataset
from keras_yolo.datasets import training_splits


def get_ids(split):
    return {sample.id for sample in split.samples}


def open_splits(*directories, **names):
    return training_splits([open_dataset(directory) for directory in directories], **names)


def test_hold_out_is_stable_when_images_are_added():
    train, val = open_splits(write_flat_voc("set", 60))
    more_train, more_val = open_splits(write_flat_voc("set", 120))
    assert 4 <= len(val) <= 16 and len(train) + len(val) == 60
    assert get_ids(train) < get_ids(more_train) and get_ids(val) < get_ids(more_val)


def test_hold_out_requires_two_images():
    assert list(map(len, open_splits(write_flat_voc("two", 2)))) == [1, 1]
    with pytest.raises(UserError, match="too few"):
        open_splits(write_flat_voc("one", 1))


def test_a_copy_of_a_validation_image_is_not_trained_on():
    write_flat_voc("set/train", 3), write_flat_voc("set/Valid", 1)
    shutil.copy("set/Valid/p0.jpg", "set/train/p2.jpg")
    assert get_ids(open_splits("set")[0]) == {"p0", "p1"}


def test_training_on_trainval_does_not_validate_on_trained_images():
    write_flat_voc("set/train", 20), write_flat_voc("set/val", 20)
    train, val = open_splits("set", train_name="trainval")
    assert len(train) + len(val) == 40
    assert not {s.source for s in train.samples} & {s.source for s in val.samples}


def test_datasets_join_by_class_name_with_optional_validation_splits():
    write_flat_voc("a/train", 1, [DOG]), write_flat_voc("a/test", 1, [DOG])
    write_flat_voc("b/train", 1, [CAT, DOG]), write_image("b/test/unlabelled.jpg")
    train, val = open_splits("a", "b", val_name="test")
    named = [[train.class_names[n] for n in sample.labels] for sample in train.samples]
    assert named == [["dog"], ["cat", "dog"]]
    assert len(val) == 1 and val.class_names == train.class_names


def test_an_unknown_split_lists_the_known_ones():
    with pytest.raises(UserError, match="no split 'dev'. Choose from: train"):
        open_splits(write_flat_voc("set/train", 2).parent, val_name="dev")


def test_count_cell_collisions():
    split = open_dataset(write_flat_voc("set", 2, [CAT, ("dog", 11, 21, 51, 61), DOG])).split("all")
    assert split.count_cell_collisions(grid_size=7) == 2


def test_class_directories():
    for name in ("train/cat/1", "train/dog/puppies/1", "val/dog/2"):
        write_image(f"set/{name}.jpg")
    train, val = training_splits([open_dataset("set", "classify")])
    assert (len(train), val.class_names, val.samples[0].labels[0]) == (2, ["cat", "dog"], 1)
    assert (train.name, val.name) == ("train", "val")
    with pytest.raises(UserError, match="`stage='classify'`"):
        open_dataset("set")


def get_stems(splits):
    return [{Path(sample.source).stem for sample in split.samples} for split in splits]


@pytest.mark.parametrize("val_name", ["val", "eval"])
@pytest.mark.parametrize(
    ("name", "format_document"), [("labels.json", format_coco), ("labels.csv", format_csv)]
)
def test_one_document_is_split_by_image_directories(name, format_document, val_name):
    paths = ["train/a.jpg", "train/b.jpg", f"{val_name}/c.jpg", f"{val_name}/d.jpg", "test/e.jpg"]
    for path in paths:
        write_image(f"set/images/{path}")
    write_file(f"set/{name}", format_document(dict.fromkeys(paths, [CAT])))
    assert get_stems(open_splits("set")) == [{"a", "b"}, {"c", "d"}]


def test_class_directory_named_train_does_not_split_a_document():
    paths = ["train/a.jpg", "bus/b.jpg"]
    for path in paths:
        write_image(f"set/{path}")
    write_file("set/labels.json", format_coco(dict.fromkeys(paths, [CAT])))
    assert open_dataset("set").split_names == ["all"]


def test_csv_split_column_assigns_splits():
    rows = [("a", "TRAIN"), ("b", "train"), ("c", "validation"), ("d", "train"), ("d", "val")]
    text = "filename,class,xmin,ymin,xmax,ymax,Split\n"
    for stem, split in rows:
        write_image(f"set/{stem}.jpg")
        text += f"{stem}.jpg,cat,10,20,50,60,{split}\n"
    write_file("set/labels.csv", text)
    assert get_stems(open_splits("set")) == [{"a", "b"}, {"c"}]
    assert "its rows differ in `split`" in open_dataset("set").problems.summary()
    write_file("set/labels.csv", text.replace("validation", "1"))
    with pytest.raises(UserError, match="`split` has the value '1'"):
        open_splits("set")


@pytest.mark.parametrize("layout", ["directories", "lists", "yaml", "documents", "classes"])
def test_eval_is_the_validation_split(layout):
    for split, stems in {"train": "ab", "eval": "cd"}.items():
        for stem in stems:
            directory = {"lists": "images", "classes": f"{split}/{stem in 'ac'}"}.get(layout, split)
            write_image(f"set/{directory}/{stem}.jpg")
            if layout not in ("documents", "classes"):
                write_file(f"set/{directory}/{stem}.txt", "0 .3 .5 .4 .5")
        if layout == "lists":
            write_file(f"set/{split}.txt", "".join(f"images/{stem}.jpg\n" for stem in stems))
        elif layout == "documents":
            document = format_coco({f"{stem}.jpg": [CAT] for stem in stems})
            write_file(f"set/annotations/instances_{split}.json", document)
    write_file("set/classes.txt", "cat")
    if layout == "yaml":
        write_file("set/data.yaml", "names: [cat]\ntrain: train\neval: eval")
    dataset = open_dataset("set", "classify" if layout == "classes" else "detect")
    for val_name in (None, "eval"):
        assert get_stems(training_splits([dataset], val_name=val_name)) == [{"a", "b"}, {"c", "d"}]


def test_eval_yields_to_val_and_to_the_hold_out_of_earlier_formats():
    write_flat_voc("set/train", 20), write_flat_voc("set/eval", 3)
    train, val = open_splits("set", hold_out_key="id")
    assert len(train) + len(val) == 20
    write_flat_voc("set/val", 2)
    assert list(map(len, open_splits("set"))) == [20, 2]
