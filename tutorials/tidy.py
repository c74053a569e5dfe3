"""Make the executed notebooks small, and drop what belongs to one machine: progress bars, warnings and timings."""

import base64
import io
from pathlib import Path

import nbformat
from PIL import Image


def with_palette(png):
    picture = Image.open(io.BytesIO(base64.b64decode(png)))
    if picture.mode == "P":
        return png
    picture.convert("RGB").quantize().save(packed := io.BytesIO(), "png", optimize=True)
    return base64.b64encode(packed.getvalue()).decode()


for path in Path(__file__).parent.glob("*.ipynb"):
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells:
        cell.metadata.pop("execution", None)
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
            for data in (output["data"] for output in cell.outputs if "image/png" in output.get("data", {})):
                data.pop("image/jpeg", None)  # Pillow offers each picture twice
                data["image/png"] = with_palette(data["image/png"])
    nbformat.write(notebook, path)
