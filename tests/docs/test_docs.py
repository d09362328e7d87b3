"""Runs the sh, ts and python blocks of README.md, CONTRIBUTING.md and docs/ against the built binary.

The scripts beside this file hold what the prose assumes, and check what it promises. There, a comment
`<- PAGE: TEXT` stands for the one block of that page and language that contains TEXT. In
snippets.sh, `FILE <- PAGE: TEXT` saves a block that is not shell, such as a config, as FILE. Each
`scenario_*` function of snippets.sh runs in an empty folder, with free ports of its own.
"""

import contextlib
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from launcher import BINARY

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]

# (page, text in the block): why it is not run. Its syntax and its `wardkey` flags are still checked.
NOT_RUN = {
    ("containment.md", "cargo bench"): "benchmarks, which need their recordings",
    ("performance.md", "cargo bench"): "benchmarks, which take minutes",
    ("performance.md", "scripts/bench"): "a benchmark, which takes minutes",
    ("coding-agent.md", "codex exec"): "needs Codex, which the long tier runs in tests/agents",
    ("deployment.md", "postgres://"): "needs PostgreSQL and that network; tests/cluster serves from it",
    ("recovery.md", "postgres://"): "needs PostgreSQL; tests/cluster migrates to it",
    ("install.md", "cargo install"): "compiles; scripts/install-check does it",
    ("install.md", "pip wheel"): "compiles; scripts/install-check does it",
    ("install.md", "pip install PATH"): "needs a registry; scripts/install-check installs the wheels",
    ("install.md", "docker "): "needs a container engine",
    ("install.md", "npm pack"): "needs a registry; scripts/install-check installs the tarball",
    ("tutorial.md", "npm start"): "the test of examples/shop-mastra runs it",
}

# Any other language is an error, so that a block cannot slip by as `bash` or `js`.
DATA = {"", "json", "nginx", "text", "toml", "yaml"}
LANGUAGES = {".sh": "sh", ".ts": "ts", ".py": "python"}
SCRIPTS = [file for file in HERE.iterdir() if file.suffix in LANGUAGES and not file.name.startswith("test_")]
PORTS = ["7341", "7342", "7343"]


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    code: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    def has(self, page, text):
        return self.page == page and text in self.code

    def is_listed(self):
        return any(self.has(*entry) for entry in NOT_RUN)


def read_blocks(page):
    text = page.read_text()
    for fence in re.finditer(r"^ *(```+)(\w*).*\n((?:.*\n)*?) *\1$", text, re.M):
        yield Block(page.name, text.count("\n", 0, fence.start()) + 1, fence[2], textwrap.dedent(fence[3]))


PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
ALL_BLOCKS = [block for page in PAGES for block in read_blocks(page)]
BLOCKS = [block for block in ALL_BLOCKS if block.language not in DATA]
SCENARIOS = re.findall(r"^scenario_(\w+)\(\)", (HERE / "snippets.sh").read_text(), re.M)


def runnable(block):
    """The block as a reader would use it, and then a note that its end was reached."""
    if block.language == "sh":
        code = re.sub(r"(?<![$\w])(ID|DIGEST)\b", r"${\1}", block.code).replace(" /backups/", " backups/")
        return f"{code}ran {block}"
    # So that an import may stand inside braces, and serves only its own block.
    code = re.sub(r'^import (\{.*\}) from (".*");', r"const \1 = await import(\2);", block.code, flags=re.M)
    return f'{code}ran("{block}");'


def render(script_file):
    language = LANGUAGES[script_file.suffix]

    def fill(marker):
        indent, page, text = marker.groups()
        found = [b for b in BLOCKS if b.language == language and b.has(page, text) and not b.is_listed()]
        assert len(found) == 1, f"{len(found)} {language} blocks of {page} contain {text!r}"
        return textwrap.indent(runnable(found[0]), indent)

    def save(marker):
        file, page, text = marker.groups()
        found = [b for b in ALL_BLOCKS if b.language != "sh" and b.has(page, text)]
        assert len(found) == 1, f"{len(found)} blocks of {page} contain {text!r}"
        return f"printf %s {shlex.quote(found[0].code)} >{file} && ran {found[0]}"

    script = script_file.read_text()
    script = re.sub(r"^( *)(?:#|//) <- (\S+): (.+)$", fill, script, flags=re.M)
    return re.sub(r"# (\S+) <- (\S+): (.+)$", save, script, flags=re.M)


@contextlib.contextmanager
def reserved_port():
    """Bound, but not listening: a server can take it by its number, and nobody gets it by chance."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield str(holder.getsockname()[1])


def run_scenario(name, folder, ports, scripts):
    for file, text in scripts.items():
        (folder / file).write_text(re.sub("|".join(PORTS), lambda port: ports[port[0]], text))
    (folder / "bin").mkdir()
    (folder / "bin/wardkey").symlink_to(BINARY)
    path = [folder / "bin", Path(sys.executable).parent, ROOT / "node_modules/.bin", os.environ["PATH"]]
    # Nothing else is inherited, so no snippet can reach a real provider or server.
    env = {"PATH": os.pathsep.join(map(str, path)), "HOME": folder, "ROOT": ROOT, "RAN": folder / "ran"}
    env |= dict.fromkeys(["MASTRA_TELEMETRY_DISABLED", "MASTRA_OFFLINE", "DO_NOT_TRACK"], "1")
    env |= dict.fromkeys(["PYDANTIC_AI_NO_BANNER", "PYDANTIC_AI_NO_VERSION_CHECK"], "1")
    env |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}
    (folder / "ran").touch()
    with (folder / "log").open("w") as log:
        shell = subprocess.Popen(
            ["bash", "snippets.sh", f"scenario_{name}"],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    with contextlib.suppress(subprocess.TimeoutExpired):
        shell.wait(120)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(shell.pid, signal.SIGKILL)
    return shell.wait(), (folder / "log").read_text(), (folder / "ran").read_text().split()


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    scripts = {file.name: render(file) for file in SCRIPTS}
    runs = {}
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        for name in SCENARIOS:
            ports = {port: stack.enter_context(reserved_port()) for port in PORTS}
            runs[name] = pool.submit(run_scenario, name, tmp_path_factory.mktemp(name), ports, scripts)
    return {name: run.result() for name, run in runs.items()}


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(outcomes, name):
    status, log, _ = outcomes[name]
    if status != 0:
        pytest.fail(log[-6000:], pytrace=False)


@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_block_ran_or_is_listed(outcomes, block):
    if any(str(block) in ran for *_, ran in outcomes.values()):
        return
    if not block.is_listed():
        pytest.fail(f"{block} did not run to its end. If it is new, add it to a script or NOT_RUN.", False)
    assert block.language == "sh", "only shell blocks may be listed"
    subprocess.run(["bash", "-n"], input=block.code, text=True, check=True, timeout=30)
    for command in re.findall(r"^wardkey ([^|>&;\n]*)", block.code, re.M):
        subprocess.run([BINARY, *shlex.split(command, comments=True), "--help"], check=True, timeout=30)


def test_each_listed_block_exists():
    assert not [entry for entry in NOT_RUN if not any(block.has(*entry) for block in BLOCKS)]
