"""The test's side of faults.c."""

import mmap
import struct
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


def drop_unsynced_writes(folder, is_lost):
    """Undoes each unsynced write that `is_lost()` picks, as a loss of power may, and counts them."""
    count = 0
    for journal in sorted(folder.glob("*.unsynced")):
        entries, rest = [], memoryview(journal.read_bytes())
        while len(rest) >= 16:
            at, length = struct.unpack_from("qq", rest)
            entries.append((at, rest[16 : 16 + length]))
            rest = rest[16 + length :]
        with journal.with_suffix("").open("r+b") as file:
            for at, old in reversed(entries):
                if is_lost():
                    file.seek(at)
                    file.write(old)
                    count += 1
        journal.unlink()
    for shared_memory in folder.glob("*-shm"):
        shared_memory.unlink()
    return count
