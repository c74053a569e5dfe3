import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_built_from_the_sdist_holds_every_module_and_the_weights(tmp_path):
    source = tmp_path / "source"
    skipped = shutil.ignore_patterns(".*", "*.egg-info", "__pycache__")
    # Only the checkout's own runs/ is left out: probvc/runs is code.
    shutil.copytree(
        ROOT, source, True, lambda at, names: skipped(at, names) | ({"runs"} if Path(at) == ROOT else set())
    )
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source], check=True, capture_output=True
    )
    built = {name for name in zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist() if name.startswith("probvc/")}
    homes = {"probvc": "probvc", "models": "probvc/models", "guides": "probvc/guides"}
    files = (
        (home, file.relative_to(source / top))
        for top, home in homes.items()
        for file in (source / top).rglob("*")
        if file.is_file()
    )
    assert built == {f"{home}/{file.as_posix()}" for home, file in files}
