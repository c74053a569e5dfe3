"""Public sets whose factors of variation are known."""

import io
import itertools
from pathlib import Path

import numpy as np
from layout import files
from PIL import Image
from scipy.io import loadmat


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
    _write(out, "object,angle", ((Path(path).stem, found[path], *_object_and_angle(path, 5)) for path in _pngs(found)))


def coil100(clones, out):
    """Columbia's COIL-100: colour photographs of 100 objects at 72 angles."""
    found = files(clones, "PRISCILLE7/Projet-CBIR", "7d61828231766bc8338c63d077b707510cfd06c6", "coil-100")
    _write(out, "object,angle", ((Path(path).stem, found[path], *_object_and_angle(path, 1)) for path in _pngs(found)))


def ar_faces(clones, out):
    """The AR faces (Martinez and Benavente), aligned: 99 people with four expressions and three lights, on two days."""
    repo, commit = "yuzhounh/Face-databases", "75d3e1df261b9810cc4ce2ef8b80b696658a02d6"
    (content,) = files(clones, repo, commit, "faces/AR_II.mat").values()
    looks, rows = ("neutral", "smile", "anger", "scream", "left_light", "right_light", "both_lights"), []
    for number, pixels in enumerate(loadmat(io.BytesIO(content))["x"].transpose(2, 0, 1)):
        person, day, look = f"person{number // 14:02}", number // 7 % 2, looks[number % 7]
        Image.fromarray(pixels).convert("RGB").save(png := io.BytesIO(), "PNG")
        rows.append((f"{person}_day{day}_{look}", png.getvalue(), person, look))
    _write(out, "person,look", rows)


def _pngs(found):
    return sorted(path for path in found if path.endswith(".png"))


def _object_and_angle(path, degrees):
    thing, step = Path(path).stem.split("__")
    return thing, degrees * int(step)


def _write(out, factors, images):
    """`images` yields (name, PNG file, *factors)."""
    out.mkdir(parents=True, exist_ok=True)
    rows = [f"image,{factors}"]
    for name, content, *values in images:
        (out / f"{name}.png").write_bytes(content)
        rows.append(",".join([f"{name}.png", *map(str, values)]))
    (out / "factors.csv").write_text("\n".join(rows) + "\n")
