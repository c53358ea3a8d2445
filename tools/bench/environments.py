"""An environment for each peer, since their dependencies conflict with Keyhole's."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from edge_sdk.terminal import say

ROOT = Path(__file__).parents[2]


def environment(folder: Path, *requirements: str, beside_ours: bool = False) -> Path:
    """Install `requirements` in `folder`, unless they are there already, and return its Python.

    With `beside_ours` it also sees Keyhole and its packages, so that both sides use the very same torch.
    """
    python, record = folder / "bin" / "python", folder / "requirements.txt"
    wanted = "\n".join([f"# Python {sys.version}, {beside_ours=}", *requirements, ""])
    if record.exists() and record.read_text() == wanted:
        return python
    say(f"Installing {' '.join(requirements)} in {folder}")
    shutil.rmtree(folder, ignore_errors=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    if beside_ours:
        packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
        (packages / "keyhole.pth").write_text(f"{ROOT}\n{sysconfig.get_path('purelib')}\n")
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "--quiet", *requirements], check=True)
    record.write_text(wanted)
    return python
