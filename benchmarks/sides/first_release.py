"""The first release, taken from git."""

import subprocess

from benchmarks.harness.processes import ROOT, Bench, RunFailed

FIRST_RELEASE = "e71ded0"
_PACKAGES = ("sdk", "workers", "service")


def variables(bench: Bench) -> dict[str, str]:
    """With these, a process runs that release."""
    done = subprocess.run(["git", "archive", FIRST_RELEASE, *_PACKAGES], cwd=ROOT, capture_output=True)
    if done.returncode:
        raise RunFailed(f"this measure needs a clone that has the commit {FIRST_RELEASE}")
    subprocess.run(["tar", "-x"], input=done.stdout, cwd=bench.directory, check=True)
    return {"PYTHONPATH": ":".join(map(str, [*(bench.directory / each for each in _PACKAGES), ROOT]))}
