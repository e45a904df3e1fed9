import numpy as np


def bake(batch):
    return np.exp(-np.square((batch["air"] - 180) / 40))
