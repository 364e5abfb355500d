"""`File` hands out h5fast's objects everywhere, and a lookup is never stale."""

import gc
import random
import threading

import h5py
import numpy as np
import pytest
from support import read, same

import h5fast


@pytest.fixture
def file(path):
    with h5fast.File(path, "w") as file:
        yield file


def written_often(group, name, value):
    """From the second write by name on, the file holds the dataset open."""
    for _ in range(3):
        group[name][0] = value


def test_every_way_to_a_dataset_gives_ours(file):
    group = file.create_group("g")
    made = [
        group.create_dataset("x", data=[1, 2]),
        group.require_dataset("x", (2,), int),
        group.require_dataset("scale", (2,), int),
        group.create_dataset_like("like", group["x"]),
        file.require_group("h/i").create_dataset(None, (1,), "f4"),
    ]
    made[2].make_scale("time")
    made[0].dims[0].attach_scale(made[2])
    file["soft"] = h5py.SoftLink("/g/x")
    group.visititems(lambda _, member: made.append(member))
    dataset, dimension = made[0], made[0].dims[0]
    made += [file["g/x"], file[b"g/x"], file["g"]["x"], file["soft"], file[dataset.ref], group.get("x")]
    made += [*group.values(), *dict(group.items()).values(), group.parent["g/x"], group.file["g/x"]]
    made += [dataset.parent["x"], dataset.file["g/x"], dimension[0], dimension["time"], *dimension.values()]
    assert {type(each) for each in made} == {h5fast.Dataset}
    assert isinstance(file, h5py.File) and isinstance(group, h5py.Group) and type(dataset.file) is h5fast.File
    assert dataset.file == file and dataset.parent == group and group.get("x", getclass=True) is h5py.Dataset
    file["type"] = np.dtype("f4")
    assert file["type"].dtype == "f4"


def test_a_loop_by_name_opens_its_dataset_no_more(file, monkeypatch):
    file.create_dataset("g/x", (1,), "i4", maxshape=(None,))
    written_often(file, "g/x", 1)
    monkeypatch.delattr(h5py.h5o, "open")
    file["g/x"].resize(2, axis=0)
    file["g/x"][-1] = 2
    file["g/x"].append(3)
    assert file["g/x"][()].tolist() == [1, 2, 3]


@pytest.mark.parametrize("seed", range(2))
def test_lookups_follow_every_change_as_those_of_h5py_do(tmp_path, seed):
    def history(kind):
        dice, seen = random.Random(seed), []
        with kind(tmp_path / "run.h5", "w") as file, h5py.File(tmp_path / "run.h5", "r+") as other:
            for serial in range(400):
                handle = dice.choice([file, other])
                a, b = dice.choices(["x", "y", "g/x", "h/x"], k=2)
                step = dice.choice(["write"] * 5 + ["create"] * 3 + ["delete", "move", "link", "soft", "grow", "group"])
                try:
                    if step == "write":
                        group, _, name = a.rpartition("/")
                        written_often(*dice.choice([(file, a), (file[group or "/"], name)]), serial)
                    elif step == "create":
                        handle.create_dataset(a, data=[serial], dtype=dice.choice(["i4", "f8"]), maxshape=(None,))
                    elif step == "delete":
                        del handle[dice.choice([a, a, "g", "h"])]
                    elif step == "grow":
                        handle[a].resize(len(handle[a]) + 1, axis=0)
                    elif step in ("move", "group"):
                        handle.move(*((a, b) if step == "move" else dice.sample(["g", "h"], 2)))
                    else:
                        handle[b] = handle[a] if step == "link" else h5py.SoftLink(f"/{a}")
                except (KeyError, ValueError, OSError, RuntimeError) as error:
                    seen.append(type(error))
                for name in (a, b):
                    try:
                        seen.append((serial, file[name].name, file[name].dtype, file[name][()].tolist()))
                    except (KeyError, RuntimeError) as error:
                        seen.append(type(error))
        return seen

    assert history(h5fast.File) == history(h5py.File)


def test_closing_one_dataset_leaves_the_others_of_that_name_open(file):
    file["x"] = [0]
    written_often(file, "x", 1)
    first, second = file["x"], file["x"]
    first.id.close()
    second[0] = 2
    assert not first and file["x"][0] == 2


@pytest.mark.parametrize("ending", ["close", "forget"])
def test_the_file_closes_with_its_held_datasets(path, ending):
    before, file = (
        h5py.h5f.get_obj_count(h5py.h5f.OBJ_ALL, h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_DATASET),
        h5fast.File(path, "w"),
    )
    for n in range(100):
        h5fast.create_dataset(file, f"g/{n}").append(0)
        written_often(file["g"], str(n), n)
        file["g"][str(n)].append(1)
    gc.disable()
    try:
        if ending == "close":
            file.close()
        del file
        assert h5py.h5f.get_obj_count(h5py.h5f.OBJ_ALL, h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_DATASET) == before
    finally:
        gc.enable()
    same([read(path, f"g/{n}") for n in range(100)], [[n, 1] for n in range(100)])


def test_the_space_of_a_deleted_dataset_is_used_again(file):
    for _ in range(5):
        file.create_dataset("x", data=np.ones(2**17))
        written_often(file, "x", 2)
        del file["x"]
    assert file.id.get_filesize() < 2**21


def test_an_external_link_does_not_keep_its_file_open(file, tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other["x"] = [0]
    file["x"] = h5py.ExternalLink("other.h5", "x")
    written_often(file, "x", 5)
    assert read(tmp_path / "other.h5") == [5]
    h5py.File(tmp_path / "other.h5", "w").close()


def test_swmr_can_begin_after_a_loop_by_name(path):
    with h5fast.File(path, "w", libver="latest") as file:
        file.create_dataset("x", (1,), "i4", maxshape=(None,))
        written_often(file, "x", 1)
        file.swmr_mode = True
        for n in (2, 3, 4):
            file["x"].append(n)
        assert file.swmr_mode
    same(read(path), [1, 2, 3, 4])


def test_threads_write_by_name_to_more_datasets_than_are_held(file):
    for n in range(80):
        file.create_dataset(str(n), (3,), "i4")

    def write(column):
        for n in [*range(80)] * 2:
            for _ in range(3):
                file[str(n)][column] = n

    threads = [threading.Thread(target=write, args=(column,)) for column in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    same([file[str(n)][()] for n in range(80)], [[n] * 3 for n in range(80)])


@pytest.mark.parametrize("count", [2, 6])
@pytest.mark.parametrize("layout", ["contiguous", "compact", "chunked", "gzip"])
def test_a_copy_has_what_a_held_dataset_has_cached(file, tmp_path, layout, count):
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    if layout == "compact":
        creation.set_layout(h5py.h5d.COMPACT)
    options = {"chunked": {"chunks": (2,)}, "gzip": {"compression": "gzip"}}.get(layout, {})
    file.create_dataset("g/x", (count,), "i4", dcpl=creation, **options)
    for n in range(count):
        file["g/x"][n if n < 4 else [n]] = n + 1
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other.copy(file["g"], "g")
    file.copy("g", "h")
    assert file["h/x"][()].tolist() == read(tmp_path / "other.h5", "g/x").tolist() == list(range(1, count + 1))


@pytest.mark.parametrize("libver", [None, "latest"])
@pytest.mark.parametrize("maxshape", [(5, None), (None, 90), (None, None), (9, 200)])
@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}, {"driver": "sec2"}])
def test_a_copy_is_exact_whichever_axis_may_grow(path, libver, maxshape, options):
    """HDF5 garbles its copy of an open dataset that grows along a later axis, in the newer formats."""
    values = np.arange(450).reshape(5, 90)
    with h5fast.File(path, "w", libver=libver, driver=options.get("driver")) as file:
        layout = {"chunks": (2, 4), "maxshape": maxshape, "compression": options.get("compression")}
        file.create_dataset("x", values.shape, values.dtype, **layout)
        for column in range(90):
            file["x"][:, column] = values[:, column]
            if column in (0, 1, 2, 40, 89):
                file.copy("x", str(column))
    for column in (0, 1, 2, 40, 89):
        same(read(path, str(column)), values * (np.arange(90) <= column))
