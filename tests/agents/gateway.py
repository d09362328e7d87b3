"""The real server in front of the scripted provider, and a reviewer at its inbox."""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from launcher import Server, eventually, run_wardkey
from provider_client import PROVIDER_KEY

UPSTREAM = """
[upstreams.{api}]
api = "{api}"
url = "{url}"
key_env = "PROVIDER_KEY"
"""


def starter_policy(folder):
    run_wardkey(folder, "init").check_returncode()
    return (folder / "wardkey.toml").read_text()


class Gateway(Server):
    def __init__(self, folder, provider, policy, environment=None):
        upstreams = [UPSTREAM.format(api=api, url=f"{provider.url}/v1") for api in ("openai", "anthropic")]
        environment = {"PROVIDER_KEY": PROVIDER_KEY, **(environment or {})}
        super().__init__(folder, policy + "".join(upstreams), environment, inherit=False)

    def remember(self, action):
        """Approves a held action, and vouches for its targets during the rest of its session."""
        self.http.post(
            f"/v1/actions/{action['id']}/review",
            json={"decision": "approve", "digest": action["digest"], "remember": "session"},
            headers={"Authorization": f"Bearer {self.reviewer_key}"},
        ).raise_for_status()

    @contextmanager
    def reviewer(self, decide=lambda _: "approve"):
        """Answers each held action with "approve", "remember" or "reject". Gives the list of them."""
        prompts = []
        done = Event()

        def review_until_done():
            if done.is_set():
                return True
            for action in self.actions(state="pending"):
                prompts.append(action)
                if (decision := decide(action)) == "remember":
                    self.remember(action)
                else:
                    self.review(action, decision)
            return False

        with ThreadPoolExecutor() as pool:
            watching = pool.submit(eventually, review_until_done, seconds=math.inf)
            try:
                yield prompts
            finally:
                done.set()
                watching.result()
