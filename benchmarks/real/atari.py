"""Record Atari frames under random play, with the boxes that OCAtari reads from the console's memory.

    python benchmarks/real/atari.py OUT GAME [GAME ...]

Writes OUT/GAME as sets.py does: 1,000 training frames, and 200 each from other episodes for val and test.
Scores, other displays and pills have the category "display". Run it in an environment of its own:
pip install ale-py==0.12.1 ocatari==2.2.1 "numpy<2" pillow scikit-image
"""

import sys
from pathlib import Path

import numpy as np
from layout import write_scenes
from ocatari.core import OCAtari
from PIL import Image


def frames(game):
    env = OCAtari(f"ALE/{game}-v5", mode="ram", hud=True, obs_mode="ori", render_mode="rgb_array")
    rng, episode = np.random.default_rng(0), 0
    for split, count in (("train", 1000), ("val", 200), ("test", 200)):
        over = True
        while count:
            if over:
                episode, step = episode + 1, 0
                env.reset(seed=episode)
            screen, _, ended, cut, _ = env.step(int(rng.integers(env.action_space.n)))
            over, step = ended or cut, step + 1
            if over or step < 70 or rng.random() > 1 / 16:
                continue
            boxes = []
            for thing in filter(None, env.objects):
                x, y, w, h = map(int, thing.xywh)
                patch = screen[max(y - 1, 0) : max(y + h + 1, 0), max(x - 1, 0) : max(x + w + 1, 0)].reshape(-1, 3)
                if w > 0 and h > 0 and (patch != patch[:1]).any():  # memory also lists sprites that are not drawn
                    boxes.append((x, y, w, h, "display" if thing.hud or "Pill" in thing.category else thing.category))
            count -= 1
            yield split, f"{episode:03}_{step:05}.png", Image.fromarray(screen), boxes


if __name__ == "__main__":
    for game in sys.argv[2:] or sys.exit(__doc__):
        write_scenes(Path(sys.argv[1]) / game, frames(game))
