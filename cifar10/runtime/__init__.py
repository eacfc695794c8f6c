"""Where the arithmetic runs: hardware, devices and the cluster."""
