"""An agent that works on placeholders, on each framework and on `AgentLoop`."""

import json
import re

from tenterhook import policies
from tests.integrations.drivers import everywhere
from tests.integrations.rules import with_id
from tests.support.agents import calls

ANN, PASSWORD = "ann@example.com", "blue horse staple"


@everywhere
async def test_the_tool_and_the_user_get_values_that_the_model_and_the_audit_never_see(kind, hooks, connect):
    ran, asked, audited = [], [], []

    def send(text: str) -> str:
        """Sends it."""
        ran.append(("send", text))
        return f"sent {text}"

    def search(text: str) -> str:
        """Looks it up."""
        ran.append(("search", text))
        return "nothing"

    hooks.use(policies.redact, restore=["send"], restore_replies=True)
    hooks.use(policies.tools, ask=["send"])
    for point in ("post_tool_call", "post_llm_call"):
        getattr(hooks, point)(lambda event: audited.append(event.payload), name=point)
    client, said = connect(), f'I am {ANN}, password = "{PASSWORD}"'
    session = client.session(org_id="acme", agent_id="support", session_id="s")
    [shown] = session.fire("pre_llm_call", {"Messages": [{"role": "user", "content": said}]})["Messages"]
    both = " ".join(re.findall(r"\[\w+\]", shown["content"]))
    made = [calls("search", text=both), calls("send", text="[EMAIL_1]"), calls("send", text=both)]
    replies = [*(with_id(each, f"call_{number}") for number, each in enumerate(made)), f"Sent {both}.", "Bye"]
    agent = kind(client, replies, [send, search], session="s", gate=lambda _, arguments: not asked.append(arguments))

    assert await agent.turn(said, "stream") == "".join(agent.deltas) == f"Sent {ANN} {PASSWORD}."
    await agent.turn("Thanks")
    assert ran == [("search", both), ("send", f"{ANN} {PASSWORD}")]
    assert asked == [{"text": f"{ANN} {PASSWORD}"}]
    assert "stands for no value" in agent.requests[2].results[-1]
    assert client.flush(30)
    assert len(audited) == 7
    # Pydantic AI keeps what a person was shown in a message's metadata, which it sends to no provider.
    sent = re.sub(r"metadata=\{'tenterhook_shown'.*?\}\}\}", "", repr(agent.requests))
    assert not re.search("ann@|horse", sent + json.dumps(audited))
