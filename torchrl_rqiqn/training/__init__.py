"""The training loop, run folders, evaluation, and what is done with a finished run."""
