# The fast way from a time of numpy or Python to a count of a column's unit. It declines what it would change.

from cpython.datetime cimport (
    PyDateTime_CheckExact, PyDelta_CheckExact, datetime_day, datetime_hour, datetime_microsecond, datetime_minute,
    datetime_month, datetime_second, datetime_tzinfo, datetime_year, import_datetime, timedelta_days,
    timedelta_microseconds, timedelta_seconds,
)
from libc.stdint cimport INT64_MIN

from datetime import timezone

import_datetime()

cdef object UTC = timezone.utc

cdef struct TimeUnit:
    bint is_duration
    int64_t nanoseconds  # 0 for a unit that the fast way does not know

cdef int64_t MICROSECOND = 1000
cdef int64_t SECOND = 1_000_000_000


cdef int64_t nanoseconds_in(cnp.NPY_DATETIMEUNIT unit) noexcept:
    if unit == cnp.NPY_FR_ns:
        return 1
    if unit == cnp.NPY_FR_us:
        return MICROSECOND
    if unit == cnp.NPY_FR_ms:
        return 1000 * MICROSECOND
    if unit == cnp.NPY_FR_s:
        return SECOND
    if unit == cnp.NPY_FR_m:
        return 60 * SECOND
    if unit == cnp.NPY_FR_h:
        return 3600 * SECOND
    return 86400 * SECOND if unit == cnp.NPY_FR_D else 0


cdef inline int64_t unit_of(object time) noexcept:
    """The nanoseconds in the unit of a datetime64 or timedelta64, which share their layout."""
    cdef cnp.PyDatetimeScalarObject* scalar = <cnp.PyDatetimeScalarObject*><void*>time
    return nanoseconds_in(scalar.obmeta.base) if scalar.obmeta.num == 1 else 0


cdef TimeUnit time_unit(object dtype) except *:
    return TimeUnit(dtype.kind == "m", unit_of(np.zeros((), dtype)[()]))


cdef int64_t days_since_1970(int year, int month, int day) noexcept:
    if month <= 2:  # in a year that starts in March, the leap day comes last
        year, month = year - 1, month + 12
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * (month - 3) + 2) // 5 + day - 719469


cdef bint pack_time(const TimeUnit* unit, object value, char* out) noexcept:
    cdef int64_t count, factor, nanoseconds = MICROSECOND
    if cnp.is_timedelta64_object(value) if unit.is_duration else cnp.is_datetime64_object(value):
        count, nanoseconds = (<cnp.PyDatetimeScalarObject*><void*>value).obval, unit_of(value)
        if count == INT64_MIN:  # NaT, in any unit
            nanoseconds = unit.nanoseconds
    elif unit.is_duration:
        if not PyDelta_CheckExact(value) or not -100_000_000 < timedelta_days(value) < 100_000_000:
            return False
        count = <int64_t>timedelta_days(value) * 86400 + timedelta_seconds(value)
        count = count * 1_000_000 + timedelta_microseconds(value)
    elif PyDateTime_CheckExact(value) and (datetime_tzinfo(value) is None or datetime_tzinfo(value) is UTC):
        count = days_since_1970(datetime_year(value), datetime_month(value), datetime_day(value))
        count = ((count * 24 + datetime_hour(value)) * 60 + datetime_minute(value)) * 60 + datetime_second(value)
        count = count * 1_000_000 + datetime_microsecond(value)
    else:
        return False
    if not nanoseconds or not unit.nanoseconds:
        return False
    if nanoseconds > unit.nanoseconds:
        factor = nanoseconds // unit.nanoseconds
        if not -(INT64_MAX // factor) <= count <= INT64_MAX // factor:
            return False
        count *= factor
    elif nanoseconds < unit.nanoseconds:
        factor = unit.nanoseconds // nanoseconds
        if count % factor:
            return False
        count //= factor
    memcpy(out, &count, 8)
    return True
