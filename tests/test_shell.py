from pathlib import PureWindowsPath

import pytest

from keras_yolo.cli.shell import format_command


@pytest.mark.parametrize(
    ("platform", "argument", "expected"),
    [
        ("linux", "runs/a-2", "runs/a-2"),
        ("linux", "my runs/$a", "'my runs/$a'"),
        ("win32", PureWindowsPath("D:/runs/a-2"), r"D:\runs\a-2"),
        ("win32", PureWindowsPath("my runs/a"), r'"my runs\a"'),
        ("win32", "R&D", '"R&D"'),
        ("win32", "my runs\\", r'"my runs\\"'),
    ],
)
def test_arguments_are_quoted_for_the_platform(monkeypatch, platform, argument, expected):
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", platform)
        command = format_command("--out", argument)
    assert command == f"--out {expected}"
