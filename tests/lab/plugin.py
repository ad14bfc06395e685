"""The plug-in that release 0.1.0's manual showed, as the wheel that a site would carry to a host."""

import shutil
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "released/0.1/plugins"


def build_plugin(folder: Path) -> Path:
    source = shutil.copytree(SOURCE, folder / "plugin")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--wheel-dir", folder, source], check=True)
    return next(folder.glob("smid_hugepages-*.whl"))
