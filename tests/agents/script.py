"""What the scripted model will say to an agent, and what it has read."""

import json

from provider_client import Script, text_by


class Model(Script):
    def will(self, *replies):
        self.add(replies=replies)

    def aside(self, when, *replies):
        """Replies for the requests that have the text `when` in a message."""
        self.add(asides=[{"when": when, "replies": replies}])

    def everything(self):
        """Every request. The provider must have refused none, and got only its own call ids back."""
        assert self.seen("refusals") == []
        requests = self.seen("requests")
        made = json.dumps(self.seen("answers"))
        ids = {entry.get("call") for request in requests for entry in request["conversation"]}
        assert [call for call in ids if call and f'"{call}"' not in made] == []
        return requests

    def requests(self, aside=None):
        """Those of the main conversation, or of one aside."""
        return [request for request in self.everything() if request.get("aside") == aside]

    def results(self, aside=None):
        """The tool results in the latest request."""
        return text_by("tool", self.requests(aside)[-1])


def is_refusal(result):
    return result.startswith("Wardkey:")
