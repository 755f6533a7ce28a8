"""The notebook for fine-tuning, and `stylegan.train` in a cell, in a real kernel."""

import nbformat
import psutil
import pytest
from helpers import ROOT, model_file
from nbclient import NotebookClient
from runs import SMALL, only_run, saved_nimg, statistics


class Disconnected(Exception):
    pass


def client_for(folder, model):
    notebook = nbformat.read(ROOT / "examples/fine_tune.ipynb", as_version=4)
    (settings,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    flags = "--batch=4 --resolution=32 --tick=0.004 --snap=2 --metrics=none --device=cpu"
    values = {"DATA": "demo", "OUTDIR": str(folder / "runs"), "MODEL": str(model), "KIMG": 0.04, "MORE_FLAGS": flags}
    settings.source += "".join(f"\n{name} = {value!r}" for name, value in values.items())
    return NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}, shutdown_kernel="immediate")


@pytest.mark.slow
def test_its_run_goes_on_after_a_disconnect(tmp_path, monkeypatch):
    (folder := tmp_path / "My Drive").mkdir()
    model = model_file(folder, "sg2_rgb")
    cut_off = client_for(folder, model)

    def disconnect(*message):
        if saved_nimg(folder):
            for process in psutil.Process(cut_off.km.provisioner.pid).children(recursive=True):
                process.kill()
            raise Disconnected

    monkeypatch.setattr(cut_off, "output", disconnect)
    with pytest.raises(Disconnected):
        cut_off.execute()
    assert 0 < (reached := saved_nimg(folder)) < 40

    cells = client_for(folder, model).execute().cells
    printed = "".join(output.get("text", "") for cell in cells for output in cell.get("outputs", ()))
    assert [tick["Progress/kimg"]["mean"] for tick in statistics(only_run(folder))] == pytest.approx(
        [nimg / 1000 for nimg in range(4, 41, 4)]
    )
    assert printed.count("sec/kimg") == (40 - reached) // 4
    assert sum("image/png" in output.get("data", {}) for output in cells[-1].outputs) == 2


@pytest.mark.slow
def test_training_from_a_cell_shows_one_bar_and_nothing_else(tmp_path):
    cell = nbformat.v4.new_code_cell(f"import stylegan\nrun = stylegan.train(**{SMALL!r})")
    client = NotebookClient(nbformat.v4.new_notebook(cells=[cell]), resources={"metadata": {"path": tmp_path}})
    notebook = client.execute()
    (output,) = notebook.cells[0].outputs
    assert "application/vnd.jupyter.widget-view+json" in output.data
    widgets = notebook.metadata.widgets["application/vnd.jupyter.widget-state+json"]["state"].values()
    (bar,) = (widget["state"] for widget in widgets if widget["model_name"] == "FloatProgressModel")
    assert (bar["value"], bar["max"], bar["bar_style"]) == (pytest.approx(0.06), 0.06, "success")
