"""Exceptions that end a command. Their messages are shown to the user without a traceback."""

from pathlib import Path


class InputError(ValueError):
    """An invalid config, argument or run directory. Exit status 2, like `data_utils.DataError`."""


class TrainingFailed(RuntimeError):
    """Training cannot continue. Exit status 1."""


class DivergenceError(TrainingFailed):
    def __init__(self, subject: str, step: int, learning_rate: float) -> None:
        super().__init__(
            f"The {subject} not finite at step {step}, with the learning rate at "
            f"{learning_rate:.4g}. Earlier checkpoints are intact. Try a lower optimizer.lr, "
            "a longer schedule.warmup, or train.precision=float32."
        )


class Interrupted(KeyboardInterrupt):
    """A signal stopped training, and a checkpoint was saved. Exit status 128 + `signal_number`."""

    def __init__(self, signal_number: int, run_dir: Path, step: int) -> None:
        super().__init__(f"Stopped at step {step:,}; progress is saved in {run_dir}.")
        self.signal_number = signal_number
        self.run_dir = run_dir
