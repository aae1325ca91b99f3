"""A set of hooks that is one policy."""

from tenterhook import Hooks

YEAR = 366 * 86_400


def using(policy, **settings):
    hooks = Hooks(policy_revision="r1")
    hooks.use(policy, **settings)
    return hooks
