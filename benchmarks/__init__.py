"""Each figure beside its peer, measured in the same run. `python -m benchmarks [NAME] [--json]`."""
