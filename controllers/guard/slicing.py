"""Computations that can be suspended between slices of bounded work, so that a long one delays no servo tick."""

from collections.abc import Generator

type Sliced[Result] = Generator[None, None, Result]  # yields between two slices, and returns the result


def run_to_completion[Result](computation: Sliced[Result]) -> Result:
    """Run all remaining slices of `computation`, and return its result."""
    try:
        while True:
            next(computation)
    except StopIteration as stop:
        result: Result = stop.value
        return result
