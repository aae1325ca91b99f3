"""Hooks of your own, which run beside the policies of tenterhook.toml. A change here needs a restart."""

from tenterhook import Denied, Hooks, OnError, PreLLMCall, PreLLMCallOut

hooks = Hooks()


# A blocking hook runs before the call goes ahead. It returns None or the fields to change, or raises Denied.
@hooks.pre_llm_call
async def limit_history(event: PreLLMCall) -> PreLLMCallOut | None:
    if len(event.messages) > 1000:
        raise Denied("too_long", "more than 1,000 messages")
    return None


# An async hook runs afterwards, in a worker, at least once for each event. If it raises, it is retried.
@hooks.on_error
def report_error(event: OnError) -> None:
    print(f"agent {event.agent_id!r} failed at {event.stage!r} with {event.error_type!r}")
