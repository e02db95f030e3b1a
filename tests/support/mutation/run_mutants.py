"""`make mutants`: remove each branch and call from the guard in turn, and list those that no test detects.

Arguments select the mutants whose "path:line: source" contains one of them.
"""

import ast
import json
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import NamedTuple

import pytest
from line_coverage import LineCoverage, list_source_paths

CHECKOUT = Path(__file__).resolve().parents[3]
# Each mutant's process is forked with these loaded. None of them imports a file that is mutated.
PRELOADED_MODULES = ["__main__", "hypothesis.strategies", "msgspec", "numpy.linalg", "numpy.random", "ruckig"]
TEST_PATHS = [
    "tests/controllers/guard",
    "tests/controllers/test_readings.py",
    "tests/hal/test_joint_types.py",
    "tests/hal/test_kinematics.py",
]
FAST_PATH_MARKER = "# fast path"  # marks an `if` that only saves time
TIMEOUT = 60  # [s] for one test of a mutant, which may loop forever


class Mutant(NamedTuple):
    path: str
    name: str
    source: str
    removed_lines: set[str]  # a test that runs none of these cannot detect the mutation


def generate_mutants(path):
    """Yield a mutant of `path` with the condition made false for each `if`, and one without each call statement."""
    source = (CHECKOUT / path).read_text()
    nodes, lines = list(ast.walk(ast.parse(source))), source.splitlines()
    for index, node in enumerate(nodes):
        is_branch = isinstance(node, ast.If) and FAST_PATH_MARKER not in lines[node.lineno - 1]
        is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
        if not (is_branch or is_call):
            continue
        tree = ast.parse(source)
        mutated_node = list(ast.walk(tree))[index]
        if is_branch:
            mutated_node.test = ast.BoolOp(ast.And(), [mutated_node.test, ast.Constant(False)])
        else:
            mutated_node.value = ast.Constant(None)
        first_node, last_node = (node.body[0], node.body[-1]) if is_branch else (node, node)
        removed_lines = {f"{path}:{number}" for number in range(first_node.lineno, last_node.end_lineno + 1)}
        yield Mutant(path, f"{path}:{node.lineno}: {lines[node.lineno - 1].strip()}", ast.unparse(tree), removed_lines)


def run_pytest(arguments, mutant=None, plugins=()):
    """Run pytest in a new process, which imports `mutant` in place of its file. Return 1 if a test fails or hangs."""
    process = multiprocessing.Process(target=exit_after_pytest, args=(arguments, mutant, plugins))
    process.start()
    process.join()
    return process.exitcode


def exit_after_pytest(arguments, mutant, plugins):
    get_original_code = SourceFileLoader.get_code

    def get_code(loader, name):
        if mutant and Path(loader.path) == CHECKOUT / mutant.path:
            return compile(mutant.source, loader.path, "exec")
        return get_original_code(loader, name)

    SourceFileLoader.get_code = get_code
    os.chdir(CHECKOUT)
    sys.path.insert(0, str(CHECKOUT))
    options = ["-xq", "--tb=no", "-p", "no:cacheprovider", "-W", "ignore::pytest.PytestAssertRewriteWarning"]
    if mutant:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        options += ["-o", f"faulthandler_timeout={TIMEOUT}", "-o", "faulthandler_exit_on_timeout=true"]
    sys.exit(int(pytest.main([*options, *arguments], list(plugins))))


def measure_coverage():
    """Return the lines that each test runs, by test id, fastest test first."""
    with tempfile.NamedTemporaryFile() as file:
        if exit_code := run_pytest(["-m", "not slow", *TEST_PATHS], plugins=[LineCoverage(Path(file.name))]):
            sys.exit(f"pytest exits with code {exit_code} on the unmodified guard")
        tests = json.load(file)
    return {name: set(tests[name]["lines"]) for name in sorted(tests, key=lambda name: tests[name]["duration"])}


def run_mutant(mutant, coverage):
    """Run the tests that cover `mutant`, and return whether one of them fails."""
    test_ids = [name for name, lines in coverage.items() if lines & mutant.removed_lines]
    is_killed = bool(test_ids) and run_pytest(test_ids, mutant) == 1
    if not is_killed:
        print(f"survived: {mutant.name}", flush=True)
    return is_killed


def main():
    multiprocessing.set_start_method("forkserver")
    multiprocessing.set_forkserver_preload(PRELOADED_MODULES)
    filters, coverage = sys.argv[1:] or [""], measure_coverage()
    mutants = [
        mutant
        for path in list_source_paths(CHECKOUT)
        for mutant in generate_mutants(path)
        if any(text in mutant.name for text in filters)
    ]
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        killed_count = sum(pool.map(lambda mutant: run_mutant(mutant, coverage), mutants))
    print(f"{killed_count} of {len(mutants)} mutants fail a test")
    sys.exit(killed_count < len(mutants))


if __name__ == "__main__":
    main()
