"""Public sets whose factors of variation are known."""

import io
import itertools
from pathlib import Path

import numpy as np
from layout import files
from PIL import Image


def cars3d(clones, out):
    """Cars3D (Reed et al., 2015): all 183 cars, as published."""
    out.mkdir(parents=True, exist_ok=True)
    repo, commit = "grazianomita/disentanglement_idvae", "bec8e08dfae0da3877a92977a7b79796f5913c70"
    for path, content in files(clones, repo, commit, "data/cars3d").items():
        (out / Path(path).name).write_bytes(content)


def characters(clones, out):
    """Liberated Pixel Cup sprites, walking: body, trousers, shirt, hair, direction and frame, in a full grid."""
    layers = ("body", "bottomwear", "topwear", "hair")
    found = files(clones, "YingzhenLi/Sprites", "3ce4048c5227802bd8f1888e293fd3afdba91c0c", *layers, "shoes")

    def sheet(name):
        return Image.open(io.BytesIO(found[f"{name}.png"])).convert("RGBA").crop((64, 9 * 64, 9 * 64, 12 * 64))

    sheets, images = [[sheet(f"{layer}/{index}") for index in range(6)] for layer in layers], []
    for outfit in itertools.product(*sheets):
        figure = Image.new("RGBA", outfit[0].size, "black")
        for layer in (*outfit, sheet("shoes/1")):
            figure.alpha_composite(layer)
        images.append(np.asarray(figure)[..., :3].reshape(3, 64, 8, 64, 3).swapaxes(1, 2).reshape(24, 64, 64, 3))
    out.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(
        out / "characters.npz", images=np.concatenate(images), factors=np.indices((6, 6, 6, 6, 3, 8)).reshape(6, -1).T
    )


def coil20(clones, out):
    """Columbia's COIL-20: photographs of 20 objects at 72 angles, with a factors.csv."""
    found = files(clones, "BeiCunNan/Image_Classfiation_Coil20", "fdbbbc3cddad8a4ebb77517f3ca48b13b410f904", "dataset")
    out.mkdir(parents=True, exist_ok=True)
    rows = ["image,object,angle"]
    for path in sorted(path for path in found if path.endswith(".png")):
        (out / Path(path).name).write_bytes(found[path])
        thing, step = Path(path).stem.split("__")
        rows.append(f"{Path(path).name},{thing},{5 * int(step)}")
    (out / "factors.csv").write_text("\n".join(rows) + "\n")
