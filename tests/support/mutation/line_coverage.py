"""A pytest plugin for `make mutants`. It writes each test's duration, and the lines of the guard that it runs."""

import json
import sys
import time
from pathlib import Path

import pytest

SOURCE_PATTERNS = ("controllers/guard/*.py", "controllers/readings.py", "hal/kinematics.py")


class LineCoverage:
    def __init__(self, output_path):
        self._output_path, self._coverage_by_test = output_path, {}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        monitoring, lines, start_time = sys.monitoring, [], time.process_time()
        root = item.config.invocation_params.dir
        relative_paths = {str(root / path): path for path in list_source_paths(root)}

        def record_line(code, line_number):
            if path := relative_paths.get(code.co_filename):
                lines.append(f"{path}:{line_number}")
            return monitoring.DISABLE

        monitoring.use_tool_id(monitoring.COVERAGE_ID, "line_coverage")
        monitoring.register_callback(monitoring.COVERAGE_ID, monitoring.events.LINE, record_line)
        monitoring.set_events(monitoring.COVERAGE_ID, monitoring.events.LINE)
        monitoring.restart_events()
        try:
            return (yield)
        finally:
            monitoring.free_tool_id(monitoring.COVERAGE_ID)
            self._coverage_by_test[item.nodeid] = {"duration": time.process_time() - start_time, "lines": lines}

    def pytest_sessionfinish(self):
        self._output_path.write_text(json.dumps(self._coverage_by_test))


def list_source_paths(root: Path) -> list[str]:
    """Return the files to mutate, relative to the checkout `root`."""
    return sorted(str(path.relative_to(root)) for pattern in SOURCE_PATTERNS for path in root.glob(pattern))
