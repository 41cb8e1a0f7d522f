"""The one training loop, with its learner, collection and logs."""
