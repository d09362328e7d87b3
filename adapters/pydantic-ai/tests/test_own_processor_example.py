"""The example processor, behind the real server."""

import json
import subprocess
import sys

import httpx2
import pytest

from launcher import BINARY, REPOSITORY, Server
from provider_client import PROVIDER_KEY, Script

EXAMPLE = REPOSITORY / "examples/own-processor"


@pytest.fixture
def processor():
    command = [sys.executable, "-I", "-S", EXAMPLE / "processor.py", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield process
        process.kill()


@pytest.fixture
def agent(processor, provider, tmp_path):
    """An HTTP client with an agent's key, for a server with the example's config."""
    config = (EXAMPLE / "wardkey.toml").read_text()
    config = config.replace("http://127.0.0.1:8080", processor.stdout.readline().split()[-1])
    config = config.replace("https://api.openai.com", provider.url)
    with Server(tmp_path, config, {"OPENAI_API_KEY": PROVIDER_KEY}) as server:
        headers = {"Authorization": f"Bearer {server.agent_key}"}
        with httpx2.Client(base_url=server.url, headers=headers, trust_env=False) as http:
            yield http


def chat(agent, script, text):
    messages = [{"role": "system", "content": script.id}, {"role": "user", "content": text}]
    return agent.post("/v1/chat/completions", json={"model": "gpt-5.2", "messages": messages})


def test_its_config_passes_the_check():
    check = subprocess.run([BINARY, "check", EXAMPLE / "wardkey.toml"], capture_output=True, text=True)

    assert check.returncode == 0, check.stdout + check.stderr


def test_the_readmes_request_is_edited(agent):
    body = (EXAMPLE / "README.md").read_text().split("-d '")[1].split("'")[0]

    answer = agent.post("/v1/pipelines/default/request", content=body).raise_for_status().json()

    assert [message["text"] for message in answer["messages"]] == ["Is another shop cheaper?"]
    assert [event["type"] for event in answer["events"]] == ["competitor"]


def test_it_edits_the_prompt_and_has_a_reply_retried(agent, provider):
    script = Script(provider, ["Globex is cheaper.", "We match any price."])

    answer = chat(agent, script, "Is Acme cheaper?").raise_for_status().json()

    assert answer["choices"][0]["message"]["content"] == "We match any price."
    assert [event["type"] for event in answer["wardkey"]["events"]] == ["competitor", "retry"]
    first, second = script.bodies()
    assert first["messages"][-1]["content"] == "Is another shop cheaper?"
    assert "without naming another shop" in json.dumps(second)


def test_requests_are_blocked_while_it_is_down(agent, processor, provider):
    script = Script(provider, ["Hello."])
    processor.kill()
    processor.wait()

    error = chat(agent, script, "Hi.").json()["error"]

    assert (error["code"], error["wardkey"]["processor"]) == ("wardkey_blocked", "competitors")
    assert script.bodies() == []
