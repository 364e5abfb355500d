"""What a device may hold after a power cut, given the log that logged.c has made of a writer.

- A sync covers the file's bytes and size as they were when it started, and takes effect when it returns. A name
  needs a sync of the folder. Write-behind and closing make nothing durable.
- Each page, or each sector, holds any one of its versions since the last sync, whatever the others hold. What was
  never written, or was cut off, is zeros. The size is any that the file had since the last sync.
- Each unsynced creation, rename or removal is kept or lost as a whole, whatever becomes of the others.
"""

import json
import os
import struct
from collections import defaultdict
from typing import NamedTuple

CREATE, WRITE, RESIZE, NAMES, SYNC_START, SYNC_END, PROMISE = range(7)
FOLDER = -1
_HEADER = struct.Struct("5q")


class Event(NamedTuple):
    kind: int
    inode: int
    first: int  # an offset, a size, an inode or a thread
    second: int
    data: bytes  # for a sync, the line of source that asked for it


def read_log(path):
    log, at, events = path.read_bytes(), 0, []
    while at < len(log):
        *fields, size = _HEADER.unpack_from(log, at)
        at += _HEADER.size + size
        events.append(Event(*fields, log[at - size : at]))
    return events


def _settle(versions, before):
    """Of a list of (position in the log, value), keep the last from before `before`, and all later ones."""
    del versions[: sum(position < before for position, _ in versions) - 1]


def _newest(versions):
    return versions[-1][1]


def _chooser(dice):
    """Picks one of some versions, with a bias of its own: some faults show only if nearly all is kept, or lost."""
    newest, oldest = dice.choice([(0, 0), (0, 1), (0, 0.9), (0.5, 0.5), (0.9, 0.5), (0.99, 0.5), (1, 0)])

    def choose(versions):
        if len(versions) == 1 or dice.random() < newest:
            return _newest(versions)
        return (versions[0] if dice.random() < oldest else dice.choice(versions))[1]

    return choose


class File:
    """The versions of each page, and of the size. The first is on the device, and the last is what a reader sees."""

    def __init__(self, unit):
        self.unit, blank = unit, bytes(unit)
        self.pages = defaultdict(lambda: [(-1, blank)])
        self.sizes = [(-1, 0)]
        self.dirty = set()

    def write(self, position, start, data):
        stop = start + len(data)
        for page in range(start // self.unit, -(-stop // self.unit)):
            base, old = page * self.unit, _newest(self.pages[page])
            low, high = max(start, base), min(stop, base + self.unit)
            if (new := old[: low - base] + data[low - start : high - start] + old[high - base :]) != old:
                self.pages[page].append((position, new))
                self.dirty.add(page)
        if stop > _newest(self.sizes):
            self.sizes.append((position, stop))

    def resize(self, position, size):
        if size < _newest(self.sizes):
            self.write(position, size, bytes(_newest(self.sizes) - size))
        self.sizes.append((position, size))

    def sync(self, before):
        for page in self.dirty:
            _settle(self.pages[page], before)
        self.dirty = {page for page in self.dirty if len(self.pages[page]) > 1}
        _settle(self.sizes, before)

    def content(self, choose=_newest, choose_size=_newest):
        size = choose_size(self.sizes)
        return b"".join(choose(self.pages[page]) for page in range(-(-size // self.unit)))[:size]


class Device:
    """The folder as the log leaves it so far, and what the writer has `promised`. It tears writes at `unit` bytes."""

    def __init__(self, unit):
        self.unit, self.position = unit, 0
        self.files = {}  # by inode
        self.names = {}  # those on the device
        self.renames = []  # not yet synced: (position, {name: its file or None})
        self.syncing = {}  # where each thread's sync started
        self.promised = {}

    def apply(self, event):
        kind, inode, first, second, data = event
        self.position += 1
        if kind == CREATE:
            self.files[inode] = File(self.unit)
        elif kind == WRITE:
            self.files[inode].write(self.position, first, data)
        elif kind == RESIZE:
            self.files[inode].resize(self.position, first)
        elif kind == NAMES:
            pairs = zip(os.fsdecode(data).split("/"), (first, second), strict=True)
            self.renames.append((self.position, {name: now and self.files[now] for name, now in pairs if name}))
        elif kind == SYNC_START:
            self.syncing[first] = self.position
        elif kind == SYNC_END and inode == FOLDER:
            while self.renames and self.renames[0][0] < self.syncing[first]:
                self.names.update(self.renames.pop(0)[1])
        elif kind == SYNC_END:
            self.files[inode].sync(self.syncing[first])
        else:
            self.promised.update(json.loads(data))

    def listing(self, keep=lambda: True):
        names = dict(self.names)
        for _, change in self.renames:
            if keep():
                names.update(change)
        return {name: file for name, file in names.items() if file}

    def write_image(self, folder, dice):
        folder.mkdir()
        share, written = dice.choice([0, 0.5, 0.5, 0.9, 1, 1]), {}
        for name, file in self.listing(lambda: dice.random() < share).items():
            if file in written:
                os.link(written[file], folder / name)
            else:
                written[file] = folder / name
                written[file].write_bytes(file.content(_chooser(dice), _chooser(dice)))


def assert_replays(events, folder, attic):
    """The log explains every file that the writer left or removed, so no call that it lacks has changed one."""
    device = Device(4096)
    for event in events:
        device.apply(event)
    named = {folder / name: file for name, file in device.listing().items()}
    assert named.keys() == set(folder.iterdir())
    for path, file in (named | {path: device.files[int(path.name)] for path in attic.iterdir()}).items():
        assert file.content() == path.read_bytes(), f"the log does not replay to {path}"
