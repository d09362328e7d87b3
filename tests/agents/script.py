"""One script of the provider in tests/matrix: what the model will say, and what it has read."""

import json


class Script:
    def __init__(self, provider):
        self.provider = provider
        self.id = provider.post("/scripts", json={}).json()["id"]

    def will(self, *replies):
        self.add(replies=replies)

    def aside(self, when, *replies):
        """Replies for the requests that have the text `when` in a message."""
        self.add(asides=[{"when": when, "replies": replies}])

    def add(self, **more):
        self.provider.post(f"/scripts/{self.id}/add", json=more).raise_for_status()

    def everything(self):
        """Every request. The provider must have refused none, and got only its own call ids back."""
        seen = self.provider.get(f"/scripts/{self.id}").json()
        assert seen["refusals"] == []
        made = json.dumps(seen["answers"])
        ids = {entry.get("call") for request in seen["requests"] for entry in request["conversation"]}
        assert [call for call in ids if call and f'"{call}"' not in made] == []
        return seen["requests"]

    def requests(self, aside=None):
        """Those of the main conversation, or of one aside."""
        return [request for request in self.everything() if request.get("aside") == aside]

    def results(self, aside=None):
        """The tool results in the latest request."""
        return text_by("tool", self.requests(aside)[-1])


def text_by(role, request):
    return [entry["text"] for entry in request["conversation"] if entry["role"] == role]


def call(name, **arguments):
    return {"calls": [{"name": name, "arguments": arguments}]}


def is_refusal(result):
    return result.startswith("Wardkey:")
