"""Leaves out CEL and RE2 on a Python that has no wheels of them, and that no environment marker can describe."""

import sysconfig

from hatchling.metadata.plugin.interface import MetadataHookInterface


class Dependencies(MetadataHookInterface):
    def update(self, metadata):
        is_musl = "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or "")
        has_wheels = not (is_musl or sysconfig.get_config_var("Py_GIL_DISABLED"))
        metadata["dependencies"] = self.config["dependencies"] + (self.config["native"] if has_wheels else [])
