import json
import os
import subprocess
import sys

import pytest

from benchmarks.measures import MEASURES
from tests.support.processes import ROOT

# These need the peers, PostgreSQL or git's history, so they run only with TEST_LONG=1.
NEED_MORE = {"drain", "end_to_end", "idle", "gateway", "redaction", "record", "cluster", "small_calls"}
NAMES = [name for name in MEASURES if name not in NEED_MORE or os.environ.get("TEST_LONG")]
if not os.environ.get("TENTERHOOK_SECRET_RULES"):  # It has nothing to measure without outside files.
    NAMES = [name for name in NAMES if name != "redaction"]

pytestmark = pytest.mark.slow


@pytest.mark.timeout(600)
def test_a_quick_run_reports_each_measure(tmp_path, program):
    program("h2load")
    figures = tmp_path / "figures.json"
    command = [sys.executable, "-m", "benchmarks", "--quick", "--json", figures, *NAMES]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as run:
        try:
            table, _ = run.communicate(timeout=550)
        finally:
            run.terminate()  # Not a kill, so that it ends its own processes.
    assert run.returncode == 0

    measures = json.loads(figures.read_text())["measures"]
    assert list(measures) == NAMES
    for measure in measures.values():
        assert any(row["met"] is not None for row in measure["rows"])
        for row in measure["rows"]:
            assert f"| {row['label']}, {row['unit']} |" in table
