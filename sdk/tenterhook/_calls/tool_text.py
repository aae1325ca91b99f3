"""The text that a model gets from a tool: its result, or why there is none."""

from tenterhook.errors import Denied, TenterhookError


def as_text(result: object) -> str:
    if isinstance(result, str):
        return result
    import pydantic_core

    return pydantic_core.to_json(result, serialize_unknown=True).decode()


def explain(error: BaseException, *, has_run: bool = False) -> str:
    """What the model gets in place of a result."""
    # Told that a payment was denied when only its receipt was, a model would pay again.
    ran = "The tool ran, but its result was withheld. " if has_run else ""
    if isinstance(error, Denied):
        return f"{ran}Denied: {error}"
    return f"{ran}Error: {error if isinstance(error, TenterhookError) else type(error).__name__}"


def text_of_failure(error: Exception) -> str:
    """For what a tool itself raised. A denial is that of a sub-agent, or of a check inside the tool."""
    return explain(error) if isinstance(error, Denied) else f"Error: {type(error).__name__}: {error}"


def not_approved() -> Denied:
    return Denied("not_approved", "a person did not approve this call")
