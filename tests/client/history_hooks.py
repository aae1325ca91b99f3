"""Hooks whose results show exactly what they were given, and that change messages in several ways."""

import hashlib
import json

from tenterhook import Hooks, policies

hooks = Hooks()
hooks.use(policies.redact)
hooks.use(policies.loop_limit, steps=12, repeats=3)


def shout(message):
    return {**message, "content": message["content"].upper()} if message.get("content") == "quiet" else message


@hooks.pre_llm_call(timeout=30)
async def reshape(event):
    messages, style = await event.map_messages(shout), event.user_id
    seen = hashlib.sha256(json.dumps(event.messages).encode()).hexdigest()
    if style == "trim":
        messages = messages[:1] + messages[3:]
    elif style == "prepend":
        messages = [{"role": "system", "content": [{"type": "text", "text": "To eve@example.com"}]}, *messages]
    elif style == "copy":
        messages = json.loads(json.dumps(messages))
    return {"Messages": messages, "Model": seen}
