"""`tdjepa prompt`."""


def prompt() -> None:
    raise NotImplementedError
