import os
from contextlib import chdir

import pytest
from builders import ROOT, run_python, write_file, write_flat_voc


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --data nowhere", "nowhere: no such file or directory"),
        ("train --data empty", "found nothing"),
        ("train --data set --weights gone.keras", "gone.keras: no such file"),
        ("train --data set --weights notes.txt", "not a model"),
        ("train --data set --model yolo --weights imagenet --size 64", "no ImageNet weights"),
        ("train --data set --model yolo-resnet --weights voc", "do not fit"),
        ("train --data set --size 100", "multiple of 32"),
        ("train --data set --model fast-yolo --size 128x64", "needs a square input"),
        ("predict set --size wide", "--size is 'wide'"),
        ("train --data set --epochs 0", "--epochs is 0"),
        ("train --data set --out set", "not empty"),
        ("train --resume", "no run"),
        ("evaluate --weights voc", "--data"),
        ("evaluate --weights voc --data set --split dev", "no split 'dev'"),
        ("export --weights voc --quantize int8", "--data"),
        ("export --weights voc --saved-model --quantize int8", "applies to --tflite"),
        ("export --weights voc --saved-model --no-nms", "--no-nms does not apply"),
        ("predict gone.jpg", "gone.jpg: no such file"),
        ("predict empty", "no image"),
        ("check notes.txt", "pass the dataset's directory"),
    ],
)
def test_invalid_input_exits_with_a_message_and_writes_nothing(cli, tmp_path, arguments, message):
    write_flat_voc("set", 4), os.mkdir("empty"), write_file("notes.txt", "")
    before = sorted(tmp_path.rglob("*"))
    status, _, errors = cli(*arguments.split())
    assert status == 2 and message in errors
    assert sorted(tmp_path.rglob("*")) == before


def test_an_unknown_model_lists_the_known_ones(cli, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli("train", "--model", "yolov99")
    assert "fast-yolo" in capsys.readouterr().err


def test_class_names_are_escaped_for_the_console():
    write_flat_voc("set", 2, [("猫\x9b", 1, 1, 9, 9)])
    process = run_python("-m", "keras_yolo", "check", "set", PYTHONIOENCODING="ascii")
    assert "  \\u732b  " in process.stdout and "x9b" not in process.stdout


def test_help_and_import_load_neither_numpy_nor_keras():
    program = "import sys, keras_yolo.cli; print({'numpy', 'keras'} & set(sys.modules))"
    assert run_python("-c", program).stdout == "set()\n"
    for script in ("train.py", "evaluate.py", "export.py"):
        assert "--weights" in run_python(ROOT / script, "--help").stdout


def test_import_contracts_hold():
    # In this process, its logging configuration would disable the package's logger.
    program = "from importlinter.cli import lint_imports; print(lint_imports(no_cache=True))"
    with chdir(ROOT):
        output = run_python("-c", program).stdout
    assert output.splitlines()[-1] == "0", output
