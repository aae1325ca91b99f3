"""One way to drive an agent, whatever its framework. Only the model is scripted."""

import pytest

from tests.integrations.drivers.agent_loop import Loop
from tests.integrations.drivers.langchain import LangChain, LangGraph
from tests.integrations.drivers.openai_agents import OpenAIAgents
from tests.integrations.drivers.pydantic_ai import PydanticAI

ADAPTERS = [LangChain, LangGraph, OpenAIAgents, PydanticAI]

everywhere = pytest.mark.parametrize("kind", [Loop, *ADAPTERS])
on_adapters = pytest.mark.parametrize("kind", ADAPTERS)
on_langchain = pytest.mark.parametrize("kind", [LangChain, LangGraph])
