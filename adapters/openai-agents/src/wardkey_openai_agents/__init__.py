"""Guards the tools of OpenAI Agents SDK agents with Wardkey. Import `Agent` and `Runner` from here."""

from wardkey_client import Client

from ._agent import Agent
from ._runner import Runner, held_actions, load_state
from ._turn import StillHeldError

__all__ = ["Agent", "Client", "Runner", "StillHeldError", "held_actions", "load_state"]
