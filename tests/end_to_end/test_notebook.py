import nbformat
import pytest
from builders import ROOT
from nbclient import NotebookClient


def count_images(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return sum(bool({"image/jpeg", "image/png"} & each.get("data", {}).keys()) for each in outputs)


@pytest.mark.parametrize(("name", "image_count"), [("quick_start", 1), ("paper", 3)])
def test_notebook_runs_and_has_its_images_stored(name, image_count, monkeypatch):
    monkeypatch.setenv("PAPER_EPOCHS", "1")
    notebook = nbformat.read(ROOT / f"examples/{name}.ipynb", 4)
    assert count_images(notebook) == image_count
    assert count_images(NotebookClient(notebook, timeout=600).execute()) == image_count
