"""Multi-run experiments: sweeps, published baselines, and comparisons."""
