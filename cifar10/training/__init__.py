"""`launch` starts a run, `prepare` plans it, `trainer` is the loop, and `train_step` the math."""
