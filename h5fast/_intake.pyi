from typing import Any

from h5fast._buffer import Buffer

class Intake:
    _buffer: Buffer
    def __init__(self, buffer: Buffer, names: tuple[str, ...] | None) -> None: ...
    def _extend(self, positional: tuple[Any, ...], named: dict[str, Any]) -> None: ...

def append_method(owner: type[Intake], table: bool) -> Any: ...
