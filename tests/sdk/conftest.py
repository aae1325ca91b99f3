import pytest

from tenterhook import Hooks


@pytest.fixture
def hooks():
    return Hooks(policy_revision="r1")
