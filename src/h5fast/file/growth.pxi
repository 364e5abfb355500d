# Lets the timer commit between two rounds of the usual loop, and not between a `resize` and its assignment.

cdef dict grown_and_closed = {}  # by identity, the `Commits` of datasets that were grown and then let go of
cdef dict awaited_assignments = {}  # by the number of a file's `Commits`, what to call once no dataset there is grown


cdef bint has_grown(Commits commits) except -1:
    """Whether a dataset of the file has grown since its last assignment."""
    cdef DatasetState state
    for other in list(grown_and_closed.values()):
        if (<Commits>other).number == commits.number:
            return True
    for address in states.values():
        state = <DatasetState><void*><size_t>address
        if state.grown and state.commits is not None and state.commits.number == commits.number:
            return True
    return False


def await_assignment(Commits commits not None, commit):
    """If a dataset of the file is grown, have its assignment call `commit`, and return true. It needs h5py's lock."""
    if not has_grown(commits):
        return False
    awaited_assignments[commits.number] = commit
    return True


def forget_growth(Commits commits not None):
    """The file is about to be committed as it is, or is closed. It needs h5py's lock."""
    cdef DatasetState state
    if awaited_assignments.pop(commits.number, None) is not None:
        for address in states.values():
            state = <DatasetState><void*><size_t>address
            if state.commits is not None and state.commits.number == commits.number:
                state.grown = False
    for identity, other in list(grown_and_closed.items()):
        if (<Commits>other).number == commits.number or not (<Commits>other).entry():
            grown_and_closed.pop(identity, None)


cdef inline bint is_awaited(DatasetState state) except -1:
    return awaited_assignments and state.commits is not None and state.commits.number in awaited_assignments


cdef int note_assignment(DatasetState state) except -1:
    """Call it after the statement, with no lock."""
    if state is None:
        return 0
    state.grown = False
    if is_awaited(state) and not is_owned():
        lock()
        try:
            if is_awaited(state) and not has_grown(state.commits):
                awaited_assignments[state.commits.number]()
        finally:
            unlock()
    return 0
