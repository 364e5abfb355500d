"""Groups, datasets and attributes that are made in C are those of h5py, byte for byte."""

import h5py
import numpy as np
import pytest
from support import frames, read, same

import h5fast

VALUES = [1, 2.5, True, "é", b"b", "", [1, 2], (0.5, 1), np.float32(2), np.arange(6, dtype="u2").reshape(2, 3).T]
OPTIONS = [{"compression": "gzip", "shuffle": True}, {"compression": "lzf", "chunks": (2,)}, {"maxshape": (None,)}, {}]


def write(file):
    for n, value in enumerate(VALUES):
        group = file.create_group(f"groups/ü{n}")
        group.create_dataset("é", data=value)
        group["deep/ä"] = group.attrs["a"] = group["é"].attrs["ö"] = value
    for n, options in enumerate(OPTIONS * 2):
        file.create_dataset(f"given/{n}", data=np.arange(5.0), **options)
        file.create_dataset(f"empty {n}", (5,), "i2", **options)
        file.create_dataset(f"text {n}", (5,), h5py.string_dtype(["utf-8", "ascii"][n % 2]), **options)


@pytest.mark.parametrize("libver", [None, "latest"])
def test_the_file_is_the_same_byte_for_byte(tmp_path, libver):
    def stored(kind):
        with kind(tmp_path / "run.h5", "w", driver="sec2", libver=libver) as file:
            write(file)
        return (tmp_path / "run.h5").read_bytes()

    # Older h5py stamps its groups with the second.
    assert any(stored(h5py.File) == stored(h5fast.File) for _ in range(5))


def test_they_do_not_reach_h5py(path, monkeypatch):
    with h5fast.File(path, "w") as file:
        write(file.create_group("first"))
        for name in ("create_group", "create_dataset", "__setitem__"):
            monkeypatch.setattr(h5py.Group, name, None)
        for name in ("create", "__getitem__"):
            monkeypatch.setattr(h5py.AttributeManager, name, None)
        write(file)
        assert [file[f"groups/ü{n}"].attrs["a"] for n in range(6)] == [1, 2.5, True, "é", "b", ""]


@pytest.mark.parametrize("track_order", [False, True])
def test_rewritten_attributes_keep_the_values_and_the_order_of_h5py(tmp_path, track_order):
    def seen(kind):
        with kind(tmp_path / "run.h5", "w", track_order=track_order) as file:
            first, second, found = file["/"].attrs, file["/"].attrs, []
            for n in range(12):
                first["b"], first["a"], first["b"] = n, [n] * (1 + n // 5), n + 1
                (second if n % 4 == 3 else first)["c"] = n if n % 3 else n / 2
                found.append(repr((first["a"], second["b"], first["c"])))
            first["a"] = first["a"] + 1
            return found, repr(list(second.items()))

    assert seen(h5fast.File) == seen(h5py.File)


def test_a_large_compressed_dataset_goes_through_the_encoders(path):
    data = frames(101, (64, 48))
    with h5fast.File(path, "w") as file:
        for name in "xy":
            file.create_dataset(name, data=data, chunks=(4, 30, 48), compression="gzip", shuffle=True)
        plain = h5py.Group(file["/"].id).create_dataset(
            "z", data=data, chunks=(4, 30, 48), compression="gzip", shuffle=True
        )
        assert file["y"].id.read_direct_chunk((0, 0, 0)) != plain.id.read_direct_chunk((0, 0, 0))  # not zlib's bytes
    same(read(path), data)
    same(read(path, "y"), data)


def test_a_file_opens_with_the_settings_of_h5py(path):
    h5py.File(path, "w").close()

    def settings(kind):
        with kind(path, "a") as file:
            access = file.id.get_access_plist()
            return file.libver, file.driver, access.get_cache(), access.get_alignment(), access.get_fclose_degree()

    assert settings(h5fast.File) == settings(h5py.File)
