"""Platforms that have no wheel of CEL or RE2. They are pretended, since this machine is only one of them."""

import sysconfig
import tomllib

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement

from tests.support.processes import ROOT

CEL, RE2 = "cel-expr-python", "google-re2"
LINUX = {"sys_platform": "linux", "platform_machine": "x86_64", "platform_version": "#1 SMP", "python_version": "3.13"}

pytestmark = pytest.mark.slow


def macos(darwin):
    version = f"Darwin Kernel Version {darwin}.6.0: Mon Jul 29 21:13:04 PDT 2024; root:xnu/RELEASE_ARM64_T6020"
    return {"sys_platform": "darwin", "platform_machine": "arm64", "platform_version": version}


def dependencies():
    return WheelBuilder(str(ROOT)).metadata.core.dependencies


def wanted(listed, **platform):
    """The two libraries, each with whether its newest release will do."""
    return {
        each.name: "9999" in each.specifier
        for each in map(Requirement, listed)
        if each.name in (CEL, RE2) and (not each.marker or each.marker.evaluate(LINUX | platform))
    }


@pytest.mark.parametrize(
    ("platform", "expected"),
    [
        ({}, {CEL: True, RE2: True}),
        ({"platform_machine": "aarch64", "python_version": "3.14"}, {CEL: True, RE2: True}),
        ({"platform_machine": "s390x"}, {}),
        ({"python_version": "3.15"}, {RE2: True}),
        (macos(24), {CEL: True, RE2: True}),
        (macos(23), {CEL: True, RE2: False}),
        (macos(23) | {"python_version": "3.15"}, {}),
        (macos(21), {CEL: True}),
    ],
)
def test_each_library_is_asked_for_only_where_it_has_a_wheel(platform, expected):
    extra = tomllib.loads((ROOT / "sdk/pyproject.toml").read_text())["project"]["optional-dependencies"]["policies"]
    assert wanted(dependencies(), **platform) == wanted(extra, **platform) == expected


@pytest.mark.parametrize("build", [{"HOST_GNU_TYPE": "x86_64-alpine-linux-musl"}, {"Py_GIL_DISABLED": 1}])
def test_neither_is_asked_for_on_alpine_or_a_free_threaded_python(monkeypatch, build):
    others = [each for each in dependencies() if not each.startswith((CEL, RE2))]
    real = sysconfig.get_config_var
    monkeypatch.setattr(sysconfig, "get_config_var", lambda name: build.get(name, real(name)))
    assert dependencies() == others


@pytest.mark.parametrize(
    ("module", "package", "refused", "kept"),
    [("cel_expr_python", CEL, "rule", "redact"), ("re2", RE2, "redact", "rule")],
)
def test_only_the_policy_that_lacks_its_library_is_refused(fleet, module, package, refused, kept):
    policies = {
        "redact": '[[policy]]\nuse = "redact"\n',
        "rule": '[[policy]]\nuse = "rule"\npoint = "pre_llm_call"\nwhen = "true"\ncode = "c"\n',
    }
    fleet.hooks(f"import sys; sys.modules[{module!r}] = None")
    (config := fleet.directory / "tenterhook.toml").write_text(policies[kept])
    front_end = fleet.front_end()
    config.write_text(policies[kept] + policies[refused])
    front_end.logged(f"not reloaded.*{refused} policy: .*pip install {package}")
