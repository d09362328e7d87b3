"""The real server, in front of the scripted provider."""

from pathlib import Path

from conversation import Conversation
from server import Server

TEMPLATE = Path(__file__).parents[1] / "wardkey.toml"


class Gateway(Server):
    def __init__(self, directory, provider, http, hold_seconds):
        config = TEMPLATE.read_text().replace("$PROVIDER", str(provider.base_url).rstrip("/"))
        (directory / "wardkey.toml").write_text(config.replace("$HOLD_SECONDS", str(hold_seconds)))
        super().__init__(directory, directory / "wardkey.toml")
        self.links = provider, http
        self.keys = {}

    def converse(self, client, agent=None, **script):
        """A conversation of that agent, or else of a new agent with no pipeline."""
        if agent is None:
            self.new_agent()
        else:
            if agent not in self.keys:
                self.keys[agent] = self.key(agent, "agent")
            self.agent, self.agent_key = agent, self.keys[agent]
        return Conversation(client, *self.links, self.url, self.agent_key, **script)
