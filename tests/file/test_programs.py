"""Random programs give the same results, exceptions and files on `File` as on h5py, whoever looks, and however."""

import functools
import gc
import os
import random
import threading
import warnings

import h5py
import numpy as np
import pytest
from h5py import h5s
from support import PADDED

import h5fast

NAMES = ["a", "b", "g/c", "g/h/é"]
TEXT, ARRAYS = h5py.string_dtype(), h5py.vlen_dtype("i4")
TYPES = [
    *map(np.dtype, ["f8", "f4", "f4", "i4", "i4", "u1", "i8", ">i2", "f2", "?", "c8", "S3", "i2,f4"]),
    *[PADDED, TEXT, TEXT, ARRAYS, h5py.string_dtype("ascii"), h5py.string_dtype("utf-8", 4)],
    h5py.enum_dtype({"a": 0, "b": 1}),
]
FILTERS = [{}] * 3 + [{"compression": "gzip", "shuffle": True}, {"compression": "lzf"}, {"fletcher32": True}]
OPTIONS = [*FILTERS, {"chunks": True}, {"chunks": 1}, {"compression": 1}, {"maxshape": (None, 2)}, {"maxshape": 9}]
ODD_VALUES = [
    *[0, -1, 300, 2**40, 2**70, 0.5, 2.0, 1e300, 3.4028235e38, np.nan, 1j, True, None, [], {}, np.float32(2)],
    *[b"ab", b"abcdef", b"a\0b", "7", "é", "a\0", "\ud800", np.str_("x"), np.int64(300), [[1]], (1, 2), np.True_],
]
ATTRIBUTES = [
    *ODD_VALUES,
    *["", b"", [1, 2.5], [[1, 2], [3]], ["a", "b"], np.arange(6, dtype="u2").reshape(2, 3).T, np.zeros((0, 2))],
    *[np.arange(3, dtype=">f4"), np.ones(3, "f2"), np.zeros(9000), np.array(5), h5py.Empty("f4"), np.array([b"ab"])],
]


def shown(value):
    if isinstance(value, np.ndarray):
        return (
            value.shape,
            value.dtype.str,
            [shown(each) for each in value.flat] if value.dtype == object else repr(value.tolist()),
        )
    return type(value).__name__, repr(value)


def contents(file):
    found = {"/": {key: shown(value) for key, value in file.attrs.items()}}

    def add(name, member):
        found[name] = [(key, shown(value)) for key, value in member.attrs.items()]
        if isinstance(member, h5py.Dataset):
            found[name] += [member.maxshape, member.chunks, member.id.get_type().encode(), shown(member[()])]

    file.visititems(add)
    return list(found.items())


class Program:
    """Each step draws the same numbers on either class of file, as long as the two behave alike."""

    def __init__(self, kind, path, seed):
        self.dice, self.numbers, self.seen = random.Random(seed), np.random.default_rng(seed), []
        options = {"libver": self.dice.choice([None, "latest"]), "track_order": self.dice.random() < 0.3}
        self.file = kind(path, "w", **options)
        self.plain, self.second = (each(path, "r+", libver=options["libver"]) for each in (h5py.File, kind))
        self.made = {}  # by name: the object, its axis, type and row shape
        self.kept = []  # ways to look that were got ready before the writes

    def run(self, steps):
        for name in NAMES[:3]:
            self.create(name)
        for _ in range(steps):
            step = self.dice.choice([self.loop] * 5 + [self.look, self.look, self.change, self.small_objects])
            self.attempt(step)
        self.dice.shuffle(files := [self.file, self.plain, self.second])
        for file in files:
            file.close()
        return self.seen

    def attempt(self, call, *args):
        try:
            call(*args)
        except Exception as error:
            self.seen.append((type(error), str(error)[:30]))

    def create(self, name):
        dice = self.dice
        dtype, rows = dice.choice(TYPES), dice.choice([(), (), (3,), (5,), (1,), (2, 3), (3, 1), (40, 30)])
        rows = () if dtype.hasobject and (dtype is ARRAYS or len(rows) > 1) else rows
        axis = dice.choice([0, 0, 0, len(rows)])

        def along(first, others=rows):
            return (*others[:axis], first, *others[axis:])

        options = {"shape": along(dice.choice([0, 0, 3, 700]))}
        if dice.random() < 0.85:
            chunks = [n if dice.random() < 0.7 else dice.randint((n + 1) // 2, n) for n in rows]
            options["chunks"] = along(dice.choice([1, 4, 7, 64, 700]), chunks)
            options["maxshape"] = along(dice.choice([None, None, 700]), [dice.choice([n, n, None]) for n in rows])
            options |= {} if dtype.hasobject else dice.choice(FILTERS)
        if dtype.kind in "fi" and dice.random() < 0.3:
            options["fillvalue"] = 1
        dataset = self.file.create_dataset(name, dtype=dtype, **options)
        self.made[name] = dataset, axis, dtype, rows
        other, low, reference = self.plain[name], dataset.id, dataset.ref
        self.kept += [lambda: other[()], lambda: low.shape, lambda: self.plain[reference][()], lambda: read_raw(low)]
        if "chunks" in options and len(options.keys() - {"fillvalue"}) == 3 and not dtype.hasobject and not rows:
            self.kept.append(lambda: low.shape[0] and count_chunks(low))
        if dtype.kind in "fi" and not axis and options.get("maxshape", [0])[0] is None and dtype.isnative:
            view = f"view {len(self.kept)}"
            layout = h5py.VirtualLayout((0, *rows), dtype, maxshape=(None, *rows))
            source = h5py.VirtualSource(".", name, (0, *rows), dtype, maxshape=(None, *rows))
            layout[: h5s.UNLIMITED] = source[: h5s.UNLIMITED]
            self.file.create_virtual_dataset(view, layout)
            self.kept.append(lambda: self.plain[view].shape)

    def rows(self, dtype, shape):
        if dtype.hasobject:
            values = np.empty(shape, object)
            for index in np.ndindex(shape):
                count = self.dice.randint(0, 5)
                values[index] = np.arange(count, dtype="i4") if dtype is ARRAYS else "x" * count
            return values
        if self.dice.random() < 0.3 and dtype.kind in "iuf":
            return np.asarray(self.numbers.integers(0, 120, shape) * self.dice.choice([1, 1, 3, 1.0, 0.7]))
        top = 2**31 if self.dice.random() < 0.3 else 2  # noise, which lzf stores unfiltered
        return np.asarray(self.numbers.integers(0, top, shape)).astype(dtype)

    def loop(self):
        """A usual loop, on one dataset or two in turn, with something else in between now and then."""
        dice = self.dice
        writers = [self.writer(name) for name in dice.sample(sorted(self.made), dice.randint(1, 2))]
        rarely = dice.choice([0, 0.01, 0.05])
        for _ in range(dice.choice([3, 40, 170, 170])):
            for write in writers:
                write(dice.random() < rarely)
            if dice.random() < rarely:
                self.attempt(dice.choice([self.look, self.look, self.attribute, self.change]))

    def writer(self, name):
        dice = self.dice
        kept, axis, dtype, rows = self.made[name]
        way, count = dice.choice(["kept", "kept", "name", "group", "either"]), dice.choice([1, 1, 1, 2, 9])
        style = dice.choice(["assign", "assign", "last", "list", "direct", "append", "fill"])
        count = 1 if axis or dtype is ARRAYS else count
        values = self.rows(dtype, (5, count, *rows))
        position = dice.choice([0, 0, 5])
        whole_shape = dice.random() < 0.5

        def find():
            folder, _, leaf = name.rpartition("/")
            if way == "either":
                return kept if dice.random() < 0.7 else self.second[name]
            return kept if way == "kept" else self.file[name] if way == "name" else self.file[folder or "/"][leaf]

        def write(oddly):
            nonlocal position
            if self.made[name][2].hasobject and self.made[name][2] is not dtype:  # replaced, and h5py may crash
                return
            value, shape = dice.choice(values), find().shape
            first = position if style == "fill" or not kept_grows else shape[axis]
            position += count
            if style != "fill" and kept_grows:
                grown = (*shape[:axis], first + count, *shape[axis + 1 :])
                find().resize(grown) if whole_shape else find().resize(first + count, axis=axis)
            index = slice(first, first + count) if count > 1 else -1 if style == "last" else first
            index = (*[slice(None)] * axis, index) if axis or whole_shape else index
            value = value if count > 1 else value[0]
            if oddly:
                odd = ODD_VALUES  # of which some crash h5py in a variable-length type
                if dtype.hasobject:
                    odd = [[], [1.5], ["a"]] if dtype is ARRAYS else [b"ab", "", "é", np.str_("x"), ["a", "b"]]
                elif not rows:  # h5py fills one element from beyond the end of an empty list
                    odd = [each for each in odd if type(each) is not list or each]
                self.attempt(find().__setitem__, index, dice.choice(odd))
            elif style == "direct" and not dtype.hasobject:
                find().write_direct(np.asarray(value), dest_sel=index)
            else:
                find()[index] = value.tolist() if style == "list" and hasattr(value, "tolist") else value
            self.seen.append((len(find()), find().ndim, find().size))

        kept_grows = kept.chunks is not None
        if (
            style == "append"
            and not axis
            and kept.maxshape[0] is None
            and values.dtype == dtype
            and dtype is not ARRAYS
        ):
            return lambda oddly: self.made[name][0] is kept and self.append(find(), dice.choice(values))
        return write

    def append(self, dataset, rows):
        if dataset.shape[1:] != rows.shape[1:]:
            return
        if not isinstance(dataset, h5fast.Dataset):
            dataset.resize(len(dataset) + len(rows), axis=0)
            dataset[-len(rows) :] = rows
        elif len(rows) == 1:
            dataset.append(rows[0])
        else:
            dataset.extend(rows)

    def look(self):
        dice, name = self.dice, self.dice.choice(NAMES)
        ways = [
            *[dice.choice(self.kept)] * 4,
            lambda: dice.choice([self.file, self.plain, self.second])[name][()],
            lambda: self.made[name][0][dice.choice([-1, np.s_[1::3], np.s_[..., 0], np.s_[5:2], 10**6, [0]])],
            lambda: (name in self.file, self.file[name].name, self.file[name].shape, self.file[name].dtype),
            lambda: self.file.flush(),
            lambda: gc.collect(0) * 0,
            lambda: self.copy_of(name),
        ]
        way = dice.choice(ways)
        if dice.random() < 0.2:
            thread = threading.Thread(target=self.attempt, args=(lambda: self.seen.append(shown(way())),))
            thread.start()
            thread.join()
        else:
            self.seen.append(shown(way()))

    def copy_of(self, name):
        self.file.flush()  # H5Ocopy misses what HDF5 itself buffers for an open dataset
        limits = self.plain[name].maxshape
        if self.file.libver[0] != "earliest" and limits[0] is not None and limits.count(None) == 1:
            return None  # HDF5 garbles the copy of such a one, since the program keeps it open
        with h5py.File("copy", "w", driver="core", backing_store=False) as other:
            other.copy(self.plain[name], "x")
            return other["x"][()]

    def change(self):
        dice = self.dice
        file, (a, b) = dice.choice([self.file, self.plain]), dice.sample(NAMES, 2)
        step = dice.choice(["shrink", "shrink", "widen", "poke", "poke", "replace", "link", "reopen"])
        if step == "replace":
            if a in file:
                del file[a]
            self.create(a)
        elif step == "link":
            file.pop("soft", None)
            file["soft"] = h5py.SoftLink(f"/{b}")
            self.kept.append(lambda: self.file["soft"][()])
        elif step == "reopen":
            self.made[a] = self.file[a], *self.made[a][1:]
        elif step == "poke":
            file[a][dice.randint(-3, 3)] = file[a][0]
        else:
            axis = self.made[a][1] if step == "shrink" else dice.randrange(file[a].ndim)
            file[a].resize(max(0, file[a].shape[axis] + (1 if step == "widen" else -dice.randint(1, 90))), axis=axis)

    def attribute(self):
        dice = self.dice
        attributes = dice.choice([lambda: self.file, lambda: self.file["g"], lambda: self.file["a"]])().attrs
        name = dice.choice(["n", "m", "é", b"n", "", "a\0"] + ["n", "m"] * 5)
        for value in [dice.choice(ATTRIBUTES)] + [dice.random() for _ in range(dice.choice([0, 0, 3]))]:
            self.attempt(attributes.__setitem__, name, value)
        self.seen.append(("m" in attributes, shown(attributes[name])))

    def small_objects(self):
        dice = self.dice
        for _ in range(8):
            name = dice.choice(["s", "t", "ü", "s/t", "/t/u", "g/s/", ".", "", b"v"] + [f"n{len(self.seen)}"] * 6)
            value, group = dice.choice(ATTRIBUTES), dice.choice([self.file, self.file.require_group("g")])
            dtype, shape = dice.choice([None, None, "u2", float]), dice.choice([None, None, None, (3, 2)])
            calls = [
                (group.create_group, name),
                (group.require_group, name),
                (group.__setitem__, name, value),
                (group.create_dataset, name, shape, dtype, value),
                (functools.partial(group.create_dataset, **dice.choice(OPTIONS)), name, shape, dtype, value),
                (functools.partial(group.create_dataset, **dice.choice(OPTIONS)), name, (3, 2), dtype or "i4"),
                (self.attribute,),
            ]
            self.attempt(*dice.choice(calls))


def read_raw(dataset):
    values = np.zeros(dataset.shape, dataset.dtype)
    if values.size:
        dataset.read(h5s.ALL, h5s.ALL, values)
    return values


def count_chunks(dataset):
    dataset.flush()
    return dataset.get_num_chunks()


@pytest.mark.filterwarnings("ignore:Exception ignored in.*h5py._proxy")  # h5py 3.7, on its own errors
@pytest.mark.parametrize("seed", range(int(os.environ.get("H5FAST_FUZZ_ROUNDS", 300)) // 100))
def test_a_random_program_cannot_tell(tmp_path, seed):
    warnings.simplefilter("ignore")
    expected = Program(h5py.File, tmp_path / "plain.h5", seed).run(30)
    actual = Program(h5fast.File, tmp_path / "fast.h5", seed).run(30)
    for step, pair in enumerate(zip(actual, expected, strict=False)):
        assert pair[0] == pair[1], step
    assert len(actual) == len(expected)
    with h5py.File(tmp_path / "plain.h5") as plain, h5py.File(tmp_path / "fast.h5") as fast:
        for ours, theirs in zip(contents(fast), contents(plain), strict=True):
            assert ours == theirs
