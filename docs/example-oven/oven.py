"""An oven that stands in for your own system. `python oven.py` writes a log of it."""

import csv
from pathlib import Path

import numpy as np


def advance(air, element, kilowatts):
    """The temperatures one minute later, in °C. The element heats the air, and the air leaks."""
    return air + 0.25 * (element - air) - 0.08 * (air - 20), element + 20 * kilowatts - 0.5 * (element - air)


def write_log(file, batches=300, minutes=60):
    """Operators who turn the dial at random, and aim at nothing."""
    random, rows = np.random.default_rng(0), [("batch", "minute", "air", "element", "kilowatts")]
    for batch in range(batches):
        air = element = random.uniform(20, 250)
        for minute in range(minutes):
            if minute % 15 == 0:
                dial = random.uniform(0, 2)
            kilowatts = np.clip(dial + random.normal(0, 0.6), 0, 2)
            rows.append((batch, minute, round(air, 2), round(element, 2), round(kilowatts, 3)))
            air, element = advance(air, element, kilowatts)
    with Path(file).open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)


if __name__ == "__main__":
    write_log("log.csv")
