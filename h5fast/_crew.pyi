from collections.abc import Callable
from queue import SimpleQueue
from typing import TypeVar

_T = TypeVar("_T")

class Crew:
    busy: bool
    jobs: SimpleQueue[bool]
    workers: set[int]
    def __init__(self, threads: int, timeout: float | None) -> None: ...
    def run(self, function: Callable[[], _T]) -> _T: ...
