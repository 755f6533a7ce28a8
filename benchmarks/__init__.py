"""Speed, as ratios measured in one run. `python -m benchmarks` prints the tables in docs/performance.md."""
