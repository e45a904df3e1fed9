"""The replay buffer, the update step and the learner, on one device and without Ray."""
