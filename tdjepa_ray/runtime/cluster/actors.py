"""Starting actors, and starting them again when they die."""

import logging
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ray.exceptions import NodeDiedError, ObjectLostError, OutOfMemoryError, RayActorError

from tdjepa_ray.errors import TdjepaError

logger = logging.getLogger(__name__)
ACTOR_DEATHS = (RayActorError, OutOfMemoryError, NodeDiedError, ObjectLostError)
_MOST_RESTARTS = 3


def ray_name(text: str) -> str:
    """Ray takes only ASCII in the names of tasks, actors and datasets, and in the labels of metrics."""
    return text.encode("ascii", "backslashreplace").decode()


def start_actor(kind: Any, role: str, owner: str, *arguments: Any, **options: Any) -> Any:
    """The dashboard shows its role and owner. Names must be unique, and a dead actor may still hold its own."""
    return kind.options(name=ray_name(f"{role} of {owner} #{secrets.token_hex(3)}"), **options).remote(*arguments)


@dataclass
class Restarts:
    """Counts an actor's deaths since it last made progress."""

    who: str
    when: str = "in a row"
    deaths: int = 0

    def allow(self, error: Exception, resuming: str = "") -> None:
        """Announce one more restart, or give up."""
        self.deaths += 1
        if self.deaths > _MOST_RESTARTS:
            raise TdjepaError(f"{self.who} died {self.deaths} times {self.when}. Ray says: {error}") from None
        logger.warning("%s died. Starting another%s.", self.who, resuming)


def retry(work: Callable[[], None], who: str, done: Callable[[], int], unit: str) -> None:
    """Call `work` again whenever one of its actors dies, unless that keeps happening with no more `done`."""
    restarts: dict[int, Restarts] = {}
    while True:
        try:
            return work()
        except ACTOR_DEATHS as error:
            restarts.setdefault(done(), Restarts(who)).allow(error, f", from the {done()} {unit} that are saved")
