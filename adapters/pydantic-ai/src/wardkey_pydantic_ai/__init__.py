"""Run a Pydantic AI agent's tools only when Wardkey allows that exact call, and at most once."""

import wardkey_client
from wardkey_client import *  # noqa: F403

from ._events import ProcessorEvent
from ._gateway import Gateway
from ._guard import Guard
from ._memory import Memory
from ._pipeline import Pipeline
from ._resume import resume, resume_results

__all__ = ["Gateway", "Guard", "Memory", "Pipeline", "ProcessorEvent", "resume", "resume_results"]
__all__ += wardkey_client.__all__
