"""Short ways to ask what the policies make of a call."""

import json

from tenterhook import Denied
from tenterhook.testing import fire


def denial_of(hooks, point, payload, **ids):
    try:
        fire(hooks, point, payload, **ids)
    except Denied as denial:
        return denial
    return None


def code_of(hooks, point, payload, **ids):
    return (denial := denial_of(hooks, point, payload, **ids)) and denial.code


def code_for(hooks, org_id, **payload):
    """Of an org's model call."""
    return code_of(hooks, "pre_llm_call", payload, org_id=org_id)


def is_denied(session, point="pre_llm_call", **payload):
    try:
        session.fire(point, payload)
    except Denied:
        return True
    return False


def lines(path):
    """The whole ones of a JSON Lines file that may still be growing."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
