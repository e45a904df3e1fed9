import numpy as np


def near(batch, degrees):
    air = batch["observation"][:, 0]
    return np.exp(-np.square((air - degrees) / 40))


def bake(batch):
    return near(batch, 180)


def dry(batch):
    return near(batch, 110)
