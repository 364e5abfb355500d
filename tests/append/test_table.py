"""The columns of a table grow together."""

import collections

import h5py
import numpy as np
import pytest
from support import read, same

import h5fast


class TestTable:
    @pytest.fixture
    def columns(self, file):
        return {
            "data": h5fast.create_dataset(file, "data", 2, "f4"),
            "self": h5fast.create_dataset(file, "label", (), "u1", max_rows=50, compression="gzip"),
        }

    def test_every_way_to_name_columns(self, columns):
        pandas = pytest.importorskip("pandas")
        record = np.array([(1, [2, 3])], [("self", "i8"), ("data", "f8", 2)])
        with h5fast.TableAppender(columns) as table:
            for _ in range(2):
                table.append([2, 3], 1)
                table.append([2, 3], self=1)
                table.append(self=1, data=[2, 3])
                table.append(data=[2, 3], self=1)
                table.append({"self": 1, "data": [2, 3]})
                table.append(record[0])
                table.extend(record)
                table.extend([[2, 3]], self=[1])
                table.extend(pandas.DataFrame({"self": [1], "data": [[2, 3]]}))
                table.extend(iter([[2, 3]]), [1])
                table.extend(iter(record))
        assert columns["data"][()].tolist() == [[2, 3]] * 22
        assert columns["self"][()].tolist() == [1] * 22

    def test_rows_that_name_their_columns(self, columns):
        Row = collections.namedtuple("Row", "self data")
        with h5fast.TableAppender(columns) as table:
            table.append(Row(0, [0, 0]))
            table.extend([{"data": [1, 1], "self": 1}, Row(2, [2, 2])])
            table.extend(Row([3], [[3, 3]]))
            table.extend(iter([Row(4, [4, 4])]))
            table.extend([])
            for rows, error, message in [
                ([Row(9, [9, 9]), Row(300, [9, 9])], ValueError, "300"),
                ([Row(9, [9, 9]), {"data": [9, 9]}], ValueError, "expected the columns"),
                ([([9, 9], 9)], TypeError, r"zip\(\*rows"),
            ]:
                with pytest.raises(error, match=message):
                    table.extend(rows)
        same(columns["self"], range(5))
        same(columns["data"], [[i, i] for i in range(5)])

    def test_every_column_takes_the_row_or_none_does(self, columns):
        with h5fast.TableAppender(columns) as table:
            table.append([1, 1], 1)
            for call, error in [
                (lambda: table.append([9, 9], 300), ValueError),
                (lambda: table.append([9, 9]), TypeError),
                (lambda: table.append([9, 9], data=9), TypeError),
                (lambda: table.append(data=[9, 9], label=9), TypeError),
                (lambda: table.append([9, 9], 9, 9), TypeError),
                (lambda: table.append({"data": [9, 9]}), ValueError),
                (lambda: table.extend([[9, 9]], [9, 9]), ValueError),
                (lambda: table.extend([[9, 9]] * 50, [9] * 50), h5fast.DatasetFullError),
            ]:
                with pytest.raises(error, match=r"expected|full"):
                    call()
            table.append([2, 2], 2)
        assert (columns["data"][()].tolist(), columns["self"][()].tolist()) == ([[1, 1], [2, 2]], [1, 2])

    def test_columns_that_are_refused(self, columns):
        with pytest.raises(ValueError, match="of its own"):
            h5fast.TableAppender({"a": columns["data"], "b": columns["data"].file["data"]})
        with pytest.raises(ValueError, match="at least one"):
            h5fast.TableAppender({})
        columns["self"].append(1)
        with pytest.raises(ValueError, match="'/data' has 0 rows and dataset '/label' has 1"):
            h5fast.TableAppender(columns)

    def test_columns_in_two_files(self, file, tmp_path):
        with h5py.File(tmp_path / "other.h5", "w") as other:
            table = h5fast.TableAppender(
                {"a": h5fast.create_dataset(file, "x"), "b": h5fast.create_dataset(other, "x")}
            )
        table.extend(range(5), range(5, 10))
        table.close()
        assert (file["x"][()].tolist(), read(tmp_path / "other.h5").tolist()) == (
            [*range(5)],
            [*range(5, 10)],
        )
