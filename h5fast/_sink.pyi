from collections.abc import Callable, Iterable

from h5fast._slab import Slab

class Sink:
    slabs: tuple[Slab, ...]
    length: int
    written: int
    period: int
    admit: Callable[[Sink, int, float], int] | None
    def __init__(self, earlier: int = 0, ahead: bool = True) -> None: ...
    def bind(self, slabs: Iterable[Slab]) -> None: ...
