import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

DATA = Path(os.environ.get("KERAS_YOLO_DATA", Path(__file__).parents[2] / "shared/data")).absolute()


@pytest.fixture(scope="session")
def real_data():
    if not DATA.is_dir():
        pytest.skip(f"no real data at {DATA}; set KERAS_YOLO_DATA")
    return DATA


@pytest.fixture(autouse=True)
def _scratch_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Run a command in this process, and return its exit status, output and error output."""
    from keras_yolo.cli import main

    def run(*arguments):
        capsys.readouterr()
        status = main(list(map(str, arguments)))
        return status, *capsys.readouterr()

    return run
