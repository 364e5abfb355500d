"""The master of a run that rolls over. It is never changed in place: a new one is written and renamed."""

import os
from collections import Counter
from dataclasses import replace

from h5fast._format.marker import Marker
from h5fast._format.overlay import Overlay
from h5fast._os.drafts import Draft, remove_draft
from h5fast._os.durability import Durability
from h5fast._os.files import is_at, remove
from h5fast._os.locks import Lock
from h5fast._parts.virtual import Hook, Mappings, master_image
from h5fast._read.parts import Parts, part_path, stale_parts
from h5fast._read.sources import missing_parts
from h5fast._read.state import lock_unless_live
from h5fast._repair.survey import survey


class Master:
    """Holds the master's lock. `parts` are the closed ones with their rows, and `totals` the sums of those."""

    def __init__(self, lock: Lock, marker: Marker, durability: Durability, *, writer: bool = True) -> None:
        self.lock, self.marker, self.path, self.durability = lock, marker, lock.path, durability
        self.parts: list[tuple[str, dict[str, int]]] = []
        self.totals: Counter[str] = Counter()
        self._mappings: Mappings = {}
        self._writer = writer

    def part_path(self, index: int) -> str:
        return part_path(self.path, self.marker, index)

    def add_part(self, rows: dict[str, int]) -> None:
        self.parts.append((os.path.basename(self.part_path(len(self.parts))), rows))
        self.totals.update(rows)

    def drop_last_part(self) -> None:
        self.totals.subtract(self.parts.pop()[1])
        self._mappings.clear()

    def is_current(self, begun: int, is_open: bool) -> bool:
        return (self.marker.mapped, self.marker.begun, self.marker.open) == (len(self.parts), begun, is_open)

    def publish(self, begun: int, is_open: bool, added: Marker | None = None, change: Hook | None = None) -> None:
        """Show all of `parts`, with the present metadata after `change`, which makes the streams of `added`."""
        marker = replace(self.marker, mapped=len(self.parts), begun=begun, open=is_open)
        if added:
            marker.streams, marker.ragged = dict(marker.streams), dict(marker.ragged)
            marker.include(added)
        with Overlay(self.lock.fd).open(self.path, "r+" if change else "r") as model:
            if change:
                change(model)
            image = master_image(model, self.path, marker, self.parts, mappings=self._mappings)
        self.replace(Draft(self.path, image, writer=self._writer))
        self.marker = marker

    def replace(self, draft: Draft, is_edit: bool = False) -> None:
        """Put `draft` in our master's place, but never in that of a file which has taken its name."""
        with draft.or_drop():
            draft.publish(self.durability, replace=is_at(self.lock.fd, self.path), master=True, may_park=True)
        self.lock, old = draft, self.lock
        old.release()
        if is_edit:
            self._mappings.clear()

    def mend(self, found: Parts) -> list[str]:
        """Repair the parts, then the master, and say what was done."""
        repairs = []
        for path in found.broken:
            with lock_unless_live(path, writer=False) as lock:
                plan = survey(lock.fd, path).plan
                plan.apply(lock, self.durability)
                repairs += [f"{os.path.basename(path)}: {repair}" for repair in plan.repairs]
        if found.missing:
            raise missing_parts(self.path, found.missing)
        for rows in found.lengths:
            self.add_part(rows)
        if self.parts and not any(self.parts[-1][1].values()):
            self.drop_last_part()
        if not self.is_current(len(self.parts), is_open=False):
            self.sync_parts(self.marker.mapped)
            self.publish(len(self.parts), is_open=False)
            repairs.append(f"Rewrote the master, which now shows {len(self.parts)} parts.")
        return repairs + [f"Removed {os.path.basename(path)}, which held no rows of this run." for path in self.sweep()]

    def sync_parts(self, first: int = 0) -> None:
        """For parts whose writer may not have synced them. Any that the user has taken away are passed over."""
        for index in range(first, len(self.parts)):
            if os.path.exists(path := self.part_path(index)):
                self.durability.sync_path(path)
        self.durability.sync_name(self.path)

    def sweep(self) -> list[str]:
        """Remove the stale parts, and return their paths."""
        stale = stale_parts(self.path, self.marker, len(self.parts))
        for path in stale:
            remove(path)
        if remove_draft(self.part_path(len(self.parts))) or stale:
            self.durability.sync_name(self.path)
        return stale
