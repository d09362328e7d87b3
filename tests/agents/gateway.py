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
    def __init__(self, folder, provider, policy):
        upstreams = [UPSTREAM.format(api=api, url=f"{provider.url}/v1") for api in ("openai", "anthropic")]
        super().__init__(folder, policy + "".join(upstreams), {"PROVIDER_KEY": PROVIDER_KEY}, inherit=False)

    @contextmanager
    def reviewer(self, decide=lambda _: "approve"):
        """Decides each held action as it appears. Gives the list of those that it was asked about."""
        prompts = []
        done = Event()

        def review_until_done():
            if done.is_set():
                return True
            for action in self.actions(state="pending"):
                prompts.append(action)
                self.review(action, decide(action))
            return False

        with ThreadPoolExecutor() as pool:
            watching = pool.submit(eventually, review_until_done, seconds=math.inf)
            try:
                yield prompts
            finally:
                done.set()
                watching.result()
