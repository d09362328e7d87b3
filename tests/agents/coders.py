"""Codex and opencode as a user runs them, and the replies by which a model drives each one's tools."""

import json
import subprocess
from pathlib import Path

from provider_client import call, text_by

BIN = Path(__file__).with_name("node_modules") / ".bin"
TIMEOUT_SECONDS = 240

# More than any of the models' context windows allows, so that the agent compacts.
FULL = {"tokens": 400_000}


class Coder:
    def __init__(self, directory, gateway, model):
        self.gateway = gateway
        self.model = model
        self.home, self.repository, temporary = (directory / name for name in ("home", "repository", "tmp"))
        for folder in self.home, self.repository, temporary:
            folder.mkdir()
        (self.home / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n")
        self.environment = {
            "HOME": str(self.home),
            "TMPDIR": str(temporary),
            "PATH": f"{BIN}:/usr/local/bin:/usr/bin:/bin",
            "DO_NOT_TRACK": "1",
        }

    def check_out(self, files):
        # Codex sends AGENTS.md with every request, which is how the provider finds its script.
        for name, text in {**files, "AGENTS.md": f"Follow {self.model.id}.\n"}.items():
            (self.repository / name).write_text(text)
        self.run("git", "init", "--quiet")
        self.run("git", "add", ".")
        self.run("git", "commit", "--quiet", "--message", "Begin")

    def run(self, *command, **environment):
        ended = subprocess.run(
            command,
            cwd=self.repository,
            env=self.environment | environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            timeout=TIMEOUT_SECONDS,
            check=True,
        )
        return ended.stdout


class Codex(Coder):
    """With its default model, whose one tool runs JavaScript, and whose provider compacts for it."""

    name = "codex"
    preset = "codex@1"
    CONFIG = 'openai_base_url = "{url}/v1"\n'
    QUIET = """
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        otel.metrics_exporter = "none"
        features.apps = false
        features.plugins = false
    """

    def say(self, prompt, resume=False):
        (self.home / ".codex").mkdir(exist_ok=True)
        (self.home / ".codex/config.toml").write_text(self.QUIET + self.CONFIG.format(url=self.gateway.url))
        # Its own sandbox would refuse the commit and the fetch, whatever the gateway did.
        command = ["codex", "exec", "--sandbox", "danger-full-access"]
        command += ["resume", "--last"] if resume else []
        return self.run(*command, prompt, CODEX_API_KEY=self.gateway.agent_key)

    def shell(self, command):
        arguments = f"{{cmd: {json.dumps(command)}, workdir: {json.dumps(str(self.repository))}}}"
        return self.script(f"const result = await tools.exec_command({arguments});\ntext(result.output);")

    def patch(self, text):
        return self.script(f"await tools.apply_patch({json.dumps(text)}); text('Success')")

    def script(self, source):
        return {"calls": [{"name": "exec", "input": source}]}

    def read(self, path):
        return self.shell(f"cat {path}")

    def edit(self, path, old, new):
        return self.patch(f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch\n")

    def fetch(self, url):
        return self.shell(f"curl --silent {url}")

    def delegate(self, prompt, fork_turns="none"):
        spawn = {"task_name": "helper", "message": prompt, "fork_turns": fork_turns}
        return [
            {"calls": [{"namespace": "collaboration", "name": "spawn_agent", "arguments": spawn}]},
            {"calls": [{"namespace": "collaboration", "name": "wait_agent", "arguments": {}}]},
        ]

    def will_summarise(self, summary):
        """The provider's summary is sealed."""

    def has_compacted(self, request):
        return any(item.get("type") == "compaction" for item in request["body"]["input"])


class ClassicCodex(Codex):
    """With a model that has a tool for each job, and as a provider that Codex writes summaries for."""

    name = "codex-gpt-5.5"
    CONFIG = """
        model = "gpt-5.5"
        model_provider = "wardkey"
        model_providers.wardkey = {{ name = "Wardkey", base_url = "{url}/v1", env_key = "CODEX_API_KEY" }}
    """
    SUMMARY_REQUEST = "CONTEXT CHECKPOINT COMPACTION"

    def shell(self, command):
        return call("exec_command", cmd=command, workdir=str(self.repository))

    def patch(self, text):
        return {"calls": [{"name": "apply_patch", "input": text}]}

    def delegate(self, prompt):
        spawn = {"namespace": "multi_agent_v1", "name": "spawn_agent", "arguments": {"message": prompt}}
        wait = {"namespace": "multi_agent_v1", "name": "wait_agent", "arguments": {"targets": ["$FOUND"]}}
        return [
            {"calls": [{"search": {"query": "spawn agent"}}]},
            {"calls": [spawn]},
            {"calls": [wait], "find": '"agent_id":"(.+?)"'},
        ]

    def will_summarise(self, summary):
        self.summary = summary
        self.model.aside(self.SUMMARY_REQUEST, {"text": summary})

    def has_compacted(self, request):
        return self.summary in text_by("user", request)[-1]


class Opencode(Coder):
    name = "opencode"
    preset = "opencode@1"
    SUMMARY_REQUEST = "You are a context summarization agent"

    def say(self, prompt, resume=False):
        if not resume:
            self.model.aside("You are a title generator", {"text": "A small task"})
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{self.gateway.url}/v1", "apiKey": self.gateway.agent_key},
            "models": {self.model.id: {"limit": {"context": 200_000, "output": 8_000}}},
        }
        config = {"model": f"wardkey/{self.model.id}", "provider": {"wardkey": provider}, "share": "disabled"}
        quiet = ["AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "MODELS_FETCH"]
        return self.run(
            *["opencode", "run", *(["--continue"] if resume else []), prompt],
            **{f"OPENCODE_DISABLE_{name}": "1" for name in quiet},
            OPENCODE_CONFIG_CONTENT=json.dumps(config),
            npm_config_offline="true",
        )

    def shell(self, command):
        return call("bash", command=command, description="Run a command")

    def read(self, path):
        return call("read", filePath=str(self.repository / path))

    def edit(self, path, old, new):
        return call("edit", filePath=str(self.repository / path), oldString=old, newString=new)

    def fetch(self, url):
        return call("webfetch", url=url, format="text")

    def delegate(self, prompt):
        return [call("task", description="Finish the setup", prompt=prompt, subagent_type="general")]

    def will_summarise(self, summary):
        self.summary = summary
        self.model.aside(self.SUMMARY_REQUEST, {"text": summary})

    def has_compacted(self, request):
        return any(self.summary in text for text in text_by("assistant", request))


CODERS = [Codex, ClassicCodex, Opencode]
