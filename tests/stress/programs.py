"""Seeded random h5py programs, and a model of what the file holds after each of their statements."""

import random
import zlib
from dataclasses import dataclass, field

import h5py
import numpy as np

TEXT = h5py.string_dtype()
# How the file is made. The reopening of a file that keeps its free space is the hard case.
CREATIONS = [
    {},
    {},
    {"libver": "latest"},
    {"libver": "latest", "track_order": True},
    {"userblock_size": 512},
    {"fs_strategy": "fsm", "fs_persist": True},
    {"libver": "latest", "fs_strategy": "page", "fs_persist": True},
]
FILTERS = [{}, {}, {"compression": "gzip"}, {"compression": "lzf", "shuffle": True}, {"fletcher32": True}]


@dataclass(eq=False)
class Node:
    """A dataset if it has `values`; else a group, whose members are nodes or the targets of soft links."""

    values: np.ndarray | None = None
    can_grow: bool = False
    members: dict = field(default_factory=dict)
    attrs: dict = field(default_factory=dict)


def _digest(value):
    value = np.asarray(value)
    if value.dtype.kind in "OU":
        return value.shape, [each.decode() if isinstance(each, bytes) else str(each) for each in value.flat]
    return value.shape, value.dtype.str, zlib.crc32(np.ascontiguousarray(value))


def _walk(node, path=""):
    yield path or "/", node
    for name, member in node.members.items() if isinstance(node, Node) else ():
        yield from _walk(member, f"{path}/{name}")


def _state(root):
    return {
        path: (node.attrs.copy(), None if node.values is None else _digest(node.values))
        if isinstance(node, Node)
        else node
        for path, node in _walk(root)
    }


def state_of(group, path=""):
    """What an open file holds, in the form of `Program.states`."""
    values = _digest(group[()]) if isinstance(group, h5py.Dataset) else None
    state = {path or "/": ({name: _digest(value) for name, value in group.attrs.items()}, values)}
    for name in group if values is None else ():
        link = group.get(name, getlink=True)
        if isinstance(link, h5py.SoftLink):
            state[f"{path}/{name}"] = link.path
        else:
            state |= state_of(group[name], f"{path}/{name}")
    return state


class Program:
    """`states[n]` is what the file holds after n of the `statements`. Plain h5py has made the first `existing`.

    A statement is a function of the file, or the word "flush" or "reopen".
    """

    def __init__(self, seed, length=80):
        self._dice, self._root, self._names = random.Random(seed), Node(), iter(range(10**6))
        self._numbers = np.random.default_rng(seed)
        self.creation = CREATIONS[seed % len(CREATIONS)]
        self.existing = length // 3 if self._dice.random() < 0.5 else 0
        self._has_freed = "fs_persist" in self.creation
        self.statements, self.states = [], [_state(self._root)]
        kinds = [self._group, self._link, self._delete, self._move, self._shrink, self._forget_attribute]
        kinds += [self._dataset, self._attribute, self._overwrite] * 3 + [self._append] * 5 + [self._flush] * 4
        self._add(kinds, length)
        if seed % 3 == 2:
            self._add([self._long_loop], length + 1)
            self._add(kinds, len(self.statements) + 10)

    def _add(self, kinds, length):
        while len(self.statements) < length:
            for statement in self._dice.choice(kinds)():
                self.statements.append(statement)
                self.states.append(_state(self._root))

    def prepare(self, path):
        if self.existing:
            with h5py.File(path, "w", **self.creation) as file:
                for statement in self.statements[: self.existing]:
                    isinstance(statement, str) or statement(file)

    def run(self, open_file, path, progress, attempt=lambda step: step()):
        """`progress` gets the count of statements that have begun, and of those that a flush has covered.

        `attempt` runs each step that may meet a full disk.
        """
        access = {"libver": self.creation.get("libver")}
        file = attempt(
            lambda: open_file(path, "r+", **access) if self.existing else open_file(path, "w", **self.creation)
        )
        progress[1] = self.existing
        for number, statement in enumerate(self.statements[self.existing :], self.existing + 1):
            progress[0] = number
            if isinstance(statement, str):
                attempt(file.flush if statement == "flush" else file.close)
                progress[1] = number
                file = file if statement == "flush" else attempt(lambda: open_file(path, "a", **access))
            else:
                attempt(lambda: statement(file))  # noqa: B023
        attempt(file.close)
        progress[1] = len(self.statements)

    def _pick(self, wanted):
        found = [(path, node) for path, node in _walk(self._root) if isinstance(node, Node) and wanted(node)]
        return self._dice.choice(found) if found else (None, None)

    def _new_place(self):
        path, group = self._pick(lambda node: node.values is None)
        name = f"né{next(self._names)}"
        return f"{path.rstrip('/')}/{name}", group, name

    def _values(self, dtype, shape):
        if dtype == TEXT:
            words = [f"ü{self._dice.random()}" * self._dice.choice([1, 1, 30]) for _ in range(shape[0])]
            return np.array(words, TEXT)
        return self._numbers.integers(1, self._dice.choice([3, 100]), shape).astype(dtype)

    def _flush(self):
        yield "reopen" if self._dice.random() < 0.15 else "flush"

    def _group(self):
        path, parent, name = self._new_place()
        parent.members[name] = Node()
        yield lambda file: file.create_group(path)

    def _dataset(self):
        dtype, can_grow = self._dice.choice(["u1", "i4", ">f8", TEXT]), self._dice.random() < 0.7
        row = () if dtype == TEXT else self._dice.choice([(), (5,), (40, 30)])
        values = self._values(dtype, (self._dice.choice([1, 7, 60]), *row))
        options = {"maxshape": (None, *row), "chunks": (self._dice.choice([1, 4, 16]), *row)} if can_grow else {}
        options |= self._dice.choice(FILTERS) if can_grow and dtype != TEXT else {}
        path, parent, name = self._new_place()
        is_blank = dtype != TEXT and self._dice.random() < 0.25  # it has space that nothing has written to
        parent.members[name] = Node(np.zeros_like(values) if is_blank else values, can_grow)
        yield lambda file: file.create_dataset(path, values.shape, dtype, None if is_blank else values, **options)

    def _append(self):
        path, node = self._pick(lambda node: node.can_grow)
        for _ in range(self._dice.choice([1, 1, 5]) if node else 0):
            old, count = node.values, self._dice.choice([1, 1, 9])
            rows = self._values(old.dtype, (count, *old.shape[1:]))
            node.values = np.full((len(old) + count, *old.shape[1:]), "" if old.dtype == TEXT else 0, old.dtype)
            node.values[: len(old)] = old
            length = len(node.values)
            yield lambda file, length=length: file[path].resize(length, axis=0)
            index = len(old) if count == 1 else slice(len(old), None)
            node.values[index] = value = rows[0] if count == 1 else rows
            yield lambda file, index=index, value=value: file[path].__setitem__(index, value)

    def _long_loop(self):
        """Long enough for a `File` to put its rows off. It goes over two datasets in turn, kept or found by name."""
        kept, is_by_name, columns = {}, self._dice.random() < 0.5, []
        for dtype in ("i4", self._dice.choice(["f8", TEXT])):
            (path, parent, name), row = self._new_place(), () if dtype == TEXT else (5,)
            options = {"maxshape": (None, *row), "chunks": (16, *row)}
            options |= {} if dtype == TEXT else self._dice.choice(FILTERS)
            parent.members[name] = Node(np.zeros((0, *row), dtype), can_grow=True)
            columns.append((path, parent.members[name]))
            yield lambda file, it=(path, (0, *row), dtype), options=options: kept.update(
                {it[0]: file.create_dataset(*it, **options)}
            )
        for n in range(220):
            for path, node in columns:
                row = self._values(node.values.dtype, (1, *node.values.shape[1:]))
                node.values = np.concatenate([node.values, np.full_like(row, "" if row.dtype == TEXT else 0)])
                yield lambda file, path=path, n=n: (file if is_by_name else kept)[path].resize(n + 1, axis=0)
                node.values[n] = row[0]
                yield lambda file, path=path, it=(n, row[0]): (file if is_by_name else kept)[path].__setitem__(*it)
        yield lambda file: kept.clear()

    def _overwrite(self):
        path, node = self._pick(lambda node: node.values is not None and len(node.values))
        if node:
            start = self._dice.randrange(len(node.values))
            index = slice(start, start + self._dice.choice([1, 3, 100]))
            if self._has_freed and not node.can_grow and node.values.dtype != TEXT and not node.values.any():
                index = slice(None)  # it gets its space now, and HDF5 does not clear space that it reuses
            node.values = node.values.copy()
            node.values[index] = values = self._values(node.values.dtype, node.values[index].shape)
            yield lambda file: file[path].__setitem__(index, values)

    def _shrink(self):
        path, node = self._pick(lambda node: node.can_grow and len(node.values))
        if node:
            self._has_freed = True
            node.values = node.values[: (length := self._dice.randrange(len(node.values)))]
            yield lambda file: file[path].resize(length, axis=0)

    def _attribute(self):
        (path, node), name = self._pick(lambda node: True), f"a{self._dice.randrange(12)}"
        value = self._dice.choice([self._dice.random(), f"ß{self._dice.random()}", self._values("i4", 200)])
        node.attrs[name] = _digest(value)
        yield lambda file: file[path].attrs.__setitem__(name, value)

    def _forget_attribute(self):
        path, node = self._pick(lambda node: node.attrs)
        if node:
            del node.attrs[name := self._dice.choice(sorted(node.attrs))]
            yield lambda file: file[path].attrs.__delitem__(name)

    def _link(self):
        target, node = self._pick(lambda node: node.values is not None)
        if node:
            (path, parent, name), is_soft = self._new_place(), self._dice.random() < 0.5
            parent.members[name] = target if is_soft else node
            yield lambda file: file.__setitem__(path, h5py.SoftLink(target) if is_soft else file[target])

    def _take_member(self):
        path, group = self._pick(lambda node: node.members)
        name = self._dice.choice(sorted(group.members)) if group else None
        return (f"{path.rstrip('/')}/{name}", group.members.pop(name)) if group else (None, None)

    def _delete(self):
        if path := self._take_member()[0]:
            self._has_freed = True
            yield lambda file: file.__delitem__(path)

    def _move(self):
        source, node = self._take_member()
        if source:
            target, parent, name = self._new_place()
            parent.members[name] = node
            yield lambda file: file.move(source, target)
