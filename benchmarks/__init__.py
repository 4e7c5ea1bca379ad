"""Speed, memory and endurance, measured beside the peers. See docs/benchmarks.md."""
