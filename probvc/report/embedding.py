"""Put pictures inside a page."""

import base64
import io

from matplotlib.figure import Figure
from PIL import Image


def data_url(picture: Image.Image | Figure, lossy: bool = False) -> str:
    packed = io.BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(packed, format="png")
    else:
        picture.save(packed, "jpeg" if lossy else "png", quality=90, subsampling=0, optimize=lossy)
    return f"data:image/{'jpeg' if lossy else 'png'};base64,{base64.b64encode(packed.getvalue()).decode()}"
