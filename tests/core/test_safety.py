"""Rows that call back into the appender, or lie about themselves, never crash the process."""

import numpy as np
import pytest
from support import same

import h5fast


def hostile(action):
    """Rows that run `action` in each hook that a conversion may call."""

    def hook(result):
        return lambda *args, **options: (action(), result)[1]

    return [
        type("Array", (), {"__array__": hook(np.ones(2))})(),
        [type("Float", (), {"__float__": hook(1.0)})(), 1],
        [type("Index", (), {"__index__": hook(1)})(), 1],
        type("Sequence", (), {"__len__": hook(2), "__getitem__": lambda self, i: hook([1, 1][i])()})(),
    ]


@pytest.mark.parametrize("which", range(4))
@pytest.mark.parametrize("threads", [0, 2])
class TestRowsThatCallBack:
    @pytest.fixture
    def table(self, file, threads):
        columns = {name: h5fast.create_dataset(file, name, 2, chunk_rows=4) for name in "ab"}
        with h5fast.TableAppender(columns, threads=threads, buffer_bytes=0) as table:
            table.append([0, 0], [0, 0])
            yield table

    def test_raise(self, file, table, which):
        with pytest.raises((ZeroDivisionError, TypeError, ValueError)):
            table.append([9, 9], hostile(lambda: 1 / 0)[which])
        table.close()
        assert file["a"][()].tolist() == file["b"][()].tolist() == [[0, 0]]

    def test_append_and_flush(self, file, table, which):
        def action():
            table.extend(np.full((9, 2), 5), np.full((9, 2), 5))
            table.flush()

        table.append([1, 1], hostile(action)[which])
        table.close()
        same(file["a"], file["b"])
        assert file["a"][-1].tolist() == [1, 1] and (file["a"][1:-1] == 5).all()

    def test_close(self, file, table, which):
        with pytest.raises(ValueError, match="closed"):
            table.extend([[1, 1]], [hostile(lambda: (table.close(), file.close()))[which]])

    def test_shrink_another_argument(self, table, which):
        rows = np.ones((1000, 2))
        with pytest.raises(ValueError, match="changed size"):
            table.extend(rows, [hostile(lambda: rows.resize((1, 2), refcheck=False))[which]] * 1000)

    def test_empty_the_list_that_holds_them(self, file, table, which):
        rows = [[1, 1]] * 50
        rows[1] = hostile(rows.clear)[which]
        table.extend(np.ones((50, 2)), rows)
        table.close()
        assert file["b"][1:].tolist() == [[1, 1]] * 50


def test_rows_that_lie(file):
    liars = [
        type("Long", (list,), {"__len__": lambda self: 2})([1]),
        type("Short", (), {"__len__": lambda self: 2, "__getitem__": lambda self, i: [1][i]})(),
        type("Shape", (np.ndarray,), {"shape": (2,), "size": 2})((1,)),
        type("NoArray", (), {"__array__": lambda self, *args, **options: "text"})(),
        [type("NoFloat", (), {"__float__": lambda self: "text"})(), 1],
    ]
    dataset = h5fast.create_dataset(file, "x", 2)
    with h5fast.Appender(dataset) as appender:
        appender.append([0, 0])
        for liar in liars:
            for call in (appender.append, dataset.append, lambda row: appender.extend([row])):
                with pytest.raises((TypeError, ValueError)):
                    call(liar)
    assert len(dataset) == 1


def test_an_appender_that_was_never_or_twice_initialised(file):
    for kind in (h5fast.Appender, h5fast.TableAppender):
        for method in (kind.append, kind.extend):
            with pytest.raises(ValueError, match="not initialised"):
                method(kind.__new__(kind), [1])
        with pytest.raises(TypeError):
            kind.append(object(), 1)
    dataset = h5fast.create_dataset(file, "x")
    with h5fast.Appender(dataset) as appender, pytest.raises(TypeError, match="twice"):
        appender.__init__(dataset)
