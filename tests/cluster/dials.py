"""The test's side of faults.c."""

import mmap
import subprocess
from contextlib import contextmanager
from pathlib import Path

FULL, FAIL_SYNC, SECONDS_AHEAD, DIE_AT = range(4)


class Dials:
    def __init__(self, folder):
        library, path = folder / "faults.so", folder / "dials"
        source = Path(__file__).with_name("faults.c")
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-Wall", "-Werror", "-o", library, source, "-ldl"], check=True
        )
        path.write_bytes(bytes(32))
        with path.open("r+b") as file:
            self.values = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self.environment = {"LD_PRELOAD": str(library), "FAULTS": str(path)}

    @contextmanager
    def turned(self, dial, value=1):
        self.values[dial] = value
        try:
            yield
        finally:
            self.values[dial] = 0
