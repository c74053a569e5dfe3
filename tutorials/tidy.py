"""Drop what belongs to one machine from the executed notebooks: progress bars, warnings and timings."""

from pathlib import Path

import nbformat

for path in Path(__file__).parent.glob("*.ipynb"):
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells:
        cell.metadata.pop("execution", None)
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
            for output in cell.outputs:
                output.get("data", {}).pop("image/jpeg", None)  # Pillow offers each picture twice
    nbformat.write(notebook, path)
