from collections.abc import Sequence
from typing import final

from h5fast._crew import Crew
from h5fast._layout import Layout
from h5fast._options import Sizes
from h5fast._queue import Queue
from h5fast._sink import Sink

@final
class Buffer(Queue):
    closed: bool
    accepted: int
    pending: int
    def __init__(
        self, layouts: Sequence[Layout], strict: Sequence[bool], sizes: Sizes, sink: Sink, crew: Crew
    ) -> None: ...
    def stats(self) -> tuple[int, int, int, int, int]: ...
    def length(self) -> int: ...
    def write_all(self) -> None: ...
    def set_closed(self, closed: bool) -> None: ...
    def discard(self) -> None: ...
