"""Ways to learn more from few pictures in little time. Each is a setting; docs/quick-training.md describes them."""
