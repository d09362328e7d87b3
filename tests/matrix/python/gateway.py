"""The real server, in front of the scripted provider."""

from pathlib import Path

from conversation import Conversation
from launcher import Server, read_config
from provider_client import PROVIDER_KEY

TEMPLATE = Path(__file__).parents[1] / "wardkey.toml"


class Gateway(Server):
    def __init__(self, folder, provider, sdk_http, hold_seconds):
        config = read_config(TEMPLATE, PROVIDER=provider.url, HOLD_SECONDS=hold_seconds)
        super().__init__(folder, config, {"MATRIX_PROVIDER_KEY": PROVIDER_KEY})
        self.provider = provider
        self.sdk_http = sdk_http

    def converse(self, client, agent=None, **script):
        """A conversation of that agent, or else of a new agent with no pipeline."""
        if agent is None:
            self.new_agent()
        else:
            self.use_agent(agent)
        return Conversation(client, self.provider, self.sdk_http, self.url, self.agent_key, **script)
