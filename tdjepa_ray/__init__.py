"""Zero-shot reinforcement learning with TD-JEPA, on Ray."""
