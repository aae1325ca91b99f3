"""Small hooks and tools that the tests of each framework share."""

import json

from tenterhook import Denied, NeedsApproval

SECRET = "hunter2"
PICTURE = "data:image/png;base64,AAAA"


def hide(value):
    return json.loads(json.dumps(value).replace(SECRET, "[hidden]"))


def hide_in_requests(event):
    return {"Messages": hide(event.messages)}


def hide_in_replies(event):
    return {"Message": hide(event.message)}


def hide_in_results(event):
    return {"Result": hide(event.result)}


def deny(event):
    raise Denied("no", "not allowed")


def deny_secrets(event):
    if SECRET in json.dumps(event.messages):
        raise Denied("no", "not allowed")


def ask(event):
    raise NeedsApproval("review", "a person must look")


def offline(event):
    return {"Tools": [each for each in event.tools if "function" in each]}


def with_id(reply, call_id):
    """For a reply with one call."""
    return {**reply, "tool_calls": [{**reply["tool_calls"][0], "id": call_id}]}


def payments():
    """A tool, and the amounts that it has paid."""
    paid = []

    def pay(amount: int) -> str:
        """Pays."""
        paid.append(amount)
        return f"paid {amount}"

    return pay, paid
