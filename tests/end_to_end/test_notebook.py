import nbclient
import nbformat
from helpers import ROOT


def test_example_notebook_runs_in_jupyter():
    notebook = nbformat.read(ROOT / "examples/own-model.ipynb", 4)
    nbclient.execute(notebook, timeout=240)
    outputs = [
        output["data"]
        for cell in notebook.cells
        for output in cell.get("outputs", [])
        if output["output_type"] == "execute_result"
    ]
    assert float(outputs[0]["text/plain"]) > 0.5
    assert "image/png" in outputs[1]
