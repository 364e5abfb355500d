"""What an HDF5 type can hold without change, which is often less than its numpy dtype can."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import h5py
import numpy as np
from h5py import h5t

Kind = Literal["int", "bool", "float", "complex", "text", "vtext", "vlen", "record", "time", "opaque", "ref"]
RaggedForm = Literal["array", "text", "bytes"]


@dataclass(frozen=True)
class Clock:
    """How a dataset of integers stands for times: it counts the unit of `dtype`, from `epoch`."""

    dtype: np.dtype[Any]  # datetime64 or timedelta64
    epoch: int = 0  # in that unit, since 1970
    earliest: np.datetime64 | None = None  # before it, the dataset's calendar is not numpy's
    takes_counts: bool = False  # bare numbers are stored as they are


@dataclass(frozen=True)
class Ragged:
    """Marks a dataset as the values of a ragged column, each of whose rows is any number of the dataset's."""

    form: RaggedForm
    index: int  # the place of its index among the datasets of its stream
    optional: bool  # a row may be missing, and is then empty


@dataclass(frozen=True)
class Rule:
    """The values that fit one place in a row: an array of `shape`, each element a `dtype`."""

    kind: Kind
    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()
    low: Any = None
    high: Any = None
    finite: bool = False  # NaN and infinity do not survive
    narrowed: bool = False  # some values of `dtype` do not survive
    pad: int = h5t.STR_NULLPAD
    needs_terminator: bool = False  # a string that fills its type would lose its last byte
    encoding: str = "ascii"
    fields: dict[str, Rule] = field(default_factory=dict)
    item: Rule | None = None  # the elements of a variable-length array
    missing: bytes | None = None  # the element that is stored for a gap
    missing_is_declared: bool = False  # as `Column` does, so that it holds with strict=False too
    clock: Clock | None = None
    ragged: Ragged | None = None

    @property
    def given_dtype(self) -> np.dtype[Any]:
        """The type of an array that a caller can give, and that is stored byte for byte."""
        return self.clock.dtype if self.clock and not self.clock.takes_counts else self.dtype


def with_missing(rule: Rule, missing: bytes | None, declared: bool = False) -> Rule:
    """`rule`, storing the element `missing` for a gap. Each field of a record gets its own part of that."""
    fields = {}
    for name, member in rule.fields.items():
        start = rule.dtype.fields[name][1]  # type: ignore[index]
        fields[name] = with_missing(member, missing and missing[start : start + member.dtype.itemsize], declared)
    return replace(rule, fields=fields, missing=missing, missing_is_declared=declared)


def rule_of(file_type: h5t.TypeID, dtype: np.dtype[Any]) -> Rule:
    """The rule for `file_type`, which h5py presents as `dtype`."""
    if dtype.subdtype:
        inner = rule_of(file_type.get_super(), dtype.subdtype[0])
        return replace(inner, shape=dtype.shape + inner.shape)
    if dtype.names is not None:
        fields = {name: rule_of(file_type.get_member_type(i), dtype[i]) for i, name in enumerate(dtype.names)}
        return Rule("record", dtype, fields=fields, narrowed=any(f.narrowed for f in fields.values()))
    if file_type.get_class() == h5t.STRING:
        encoding = "utf-8" if file_type.get_cset() == h5t.CSET_UTF8 else "ascii"
        if dtype.kind == "O":
            return Rule("vtext", dtype, encoding=encoding)
        pad = file_type.get_strpad()
        return Rule("text", dtype, pad=pad, encoding=encoding, narrowed=pad != h5t.STR_NULLPAD)
    if file_type.get_class() == h5t.VLEN:
        item = rule_of(file_type.get_super(), h5py.check_vlen_dtype(dtype))
        return Rule("vlen", dtype, item=_converted_by_h5py(item))
    if dtype.kind == "b":
        return Rule("bool", dtype, low=0, high=1)
    if dtype.kind in "iu":
        return _integer_rule(file_type, dtype)
    if dtype.kind == "f":
        return _float_rule(file_type, dtype)
    if dtype.kind == "c":
        return Rule("complex", dtype, low=np.finfo(dtype).min, high=np.finfo(dtype).max)
    if dtype.kind in "mM":  # as `h5py.opaque_dtype` stores them
        return Rule("time", dtype)
    return Rule("ref" if dtype.kind == "O" else "opaque", dtype)


def _converted_by_h5py(rule: Rule) -> Rule:
    """`rule` within a variable-length array, where h5py chooses the type in memory, and not `memory_type`."""
    fields = {name: _converted_by_h5py(member) for name, member in rule.fields.items()}
    return replace(rule, fields=fields, needs_terminator=rule.kind == "text" and rule.pad == h5t.STR_NULLTERM)


def _integer_rule(file_type: h5t.TypeID, dtype: np.dtype[Any]) -> Rule:
    bits = file_type.get_precision() if file_type.get_class() == h5t.INTEGER else 8 * dtype.itemsize
    low = -(2 ** (bits - 1)) if dtype.kind == "i" else 0
    return Rule("int", dtype, low=low, high=low + 2**bits - 1, narrowed=bits < 8 * dtype.itemsize)


def _float_rule(file_type: h5t.TypeID, dtype: np.dtype[Any]) -> Rule:
    limits = np.finfo(dtype)
    high = limits.max
    _, _, exponent_bits, _, mantissa_bits = file_type.get_fields()
    top_exponent = 2**exponent_bits - 2 - file_type.get_ebias()
    if top_exponent < min(limits.maxexp - 1, 1023) or mantissa_bits < limits.nmant <= 52:
        high = math.ldexp(2 - 2.0**-mantissa_bits, top_exponent)
    return Rule("float", dtype, low=-high, high=high, narrowed=bool(high < limits.max))


def under_scaleoffset(rule: Rule, factor: int, fill: Any) -> Rule:
    """`rule`, less what the scale-offset filter would change."""
    if rule.kind == "float":
        return replace(rule, finite=True, narrowed=True)
    if rule.kind != "int" or not 0 < factor < 8 * rule.dtype.itemsize:
        return rule
    # The filter keeps `factor` bits of each value's distance from its chunk's minimum, and the
    # code of all ones means the fill value. Only this range is safe whatever shares the chunk.
    high = 2**factor - (1 if fill == 0 else 2)
    return replace(rule, low=0, high=min(rule.high, high), narrowed=True)


def holds(ours: Rule, theirs: Rule) -> bool:
    """Whether HDF5 converts every value that follows `theirs` to `ours`, and unchanged."""
    if (ours.kind, ours.encoding, ours.fields.keys()) != (theirs.kind, theirs.encoding, theirs.fields.keys()):
        return False
    if ours.item and theirs.item:
        return holds(ours.item, theirs.item)
    if ours.fields:
        return all(holds(member, theirs.fields[name]) for name, member in ours.fields.items())
    if (names := h5py.check_enum_dtype(ours.dtype)) is not None:
        other = h5py.check_enum_dtype(theirs.dtype)
        return other is not None and other.items() <= names.items()
    if ours.high is not None:
        return ours.low <= theirs.low and theirs.high <= ours.high
    return ours.dtype == theirs.dtype and ours.pad in (h5t.STR_NULLPAD, theirs.pad)


def memory_type(file_type: h5t.TypeID, dtype: np.dtype[Any]) -> h5t.TypeID:
    """The HDF5 type of rows in memory: laid out as `dtype`, converted as little as can be."""
    if dtype.subdtype:
        return h5t.array_create(memory_type(file_type.get_super(), dtype.subdtype[0]), dtype.shape)
    if dtype.names is not None:
        record = h5t.create(h5t.COMPOUND, dtype.itemsize)
        for i, name in enumerate(dtype.names):
            member = memory_type(file_type.get_member_type(i), dtype[i])
            record.insert(file_type.get_member_name(i), dtype.fields[name][1], member)  # type: ignore[index]
        return record
    if dtype.kind == "O":
        return h5t.py_create(dtype)
    kind = file_type.get_class()
    # HDF5's conversion to a null-terminated string drops the last character of a full one.
    verbatim = kind == h5t.STRING and file_type.get_strpad() != h5t.STR_SPACEPAD
    if (verbatim or kind in (h5t.BITFIELD, h5t.OPAQUE, h5t.ENUM)) and file_type.get_size() == dtype.itemsize:
        return file_type.copy()
    return h5t.py_create(dtype, logical=True)
