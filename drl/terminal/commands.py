"""Commands that are suggested to the user, in a form that can be pasted as it is."""

import os
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path


def short(path: Path) -> str:
    path = path.absolute()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def command_line(program: str, *arguments: str) -> str:
    """The program gets its folder if its virtual environment is not activated."""
    ours = shutil.which(program, path=sysconfig.get_path("scripts"))
    words = [short(Path(ours)) if ours and ours != shutil.which(program) else program, *arguments]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
