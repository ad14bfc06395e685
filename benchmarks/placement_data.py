"""The public traces, which are kept outside the repository."""

import os
import sys
from pathlib import Path


def data_folder() -> Path:
    folder = os.environ.get("SMID_DATA")
    if not folder or not Path(folder).is_dir():
        sys.exit("set SMID_DATA to the folder of public data")
    return Path(folder)
