"""`h5fast info`: what a run holds, what state it is in, and what is wrong with it."""

import argparse
import json
import os
from dataclasses import asdict
from typing import Any

from h5fast._cli.contents import Contents, Problem, Problems, contents_of
from h5fast._cli.terminal import ERRORS, complain, error_text, size_text
from h5fast._cli.verify import verify
from h5fast._errors import FileBusyError
from h5fast._os.files import is_present, resolve
from h5fast._run.recover import examine

_STATES = {"live": "live", "closed": "closed", "dead": "needs recovery"}


def info(args: argparse.Namespace) -> int:
    main, problems = contents_of(resolve(args.path)), Problems()
    paths, found = _with_parts(main, problems)
    missing = [path for path in paths if not is_present(path)]
    state = _state(found, missing, problems)
    report: dict[str, Any] = {
        "path": main.path,
        "state": _STATES[state],
        "file_bytes": sum(os.path.getsize(path) for path in paths if path not in missing),
        "datasets": _totals(main, found),
        "parts": paths[1:],
        "missing_parts": missing,
    }
    if args.verify:
        if state != "closed":
            cause = "is still being written" if state == "live" else "was not closed, so it may lack its last rows"
            problems.append(Problem(main.path, None, cause))
        report["verified_bytes"] = 0 if state == "live" else verify(found, problems)
    problems[:] = dict.fromkeys(problems)
    if args.json:
        print(json.dumps(report | {"problems": [asdict(problem) for problem in problems]}, indent=2))
    else:
        _print_table(args.path, report)
        if args.verify and not (problems or missing):
            print(f"Verified: every row and attribute can be read ({size_text(report['verified_bytes'])}).")
        print(end="", flush=True)
        for problem in problems:
            complain(str(problem))
    return int(bool(problems or missing))


def _with_parts(main: Contents, problems: Problems) -> tuple[list[str], list[Contents]]:
    """`main` and all its parts, through other masters too: their paths, and the contents of those that can be read."""
    paths, found = {main.path: None}, [main]
    for contents in found:
        problems += contents.problems
        for path in [path for path in contents.sources if path not in paths]:
            paths[path] = None
            if is_present(path):
                with problems.noting(path):
                    found.append(contents_of(path))
    return list(paths), found


def _state(found: list[Contents], missing: list[str], problems: Problems) -> str:
    """The state of the whole run. Unless it is live, whatever `recover` would refuse becomes a problem."""
    states, path = {contents.state for contents in found}, found[0].path
    if "live" in states:
        return "live"
    try:
        states |= {"dead"} if examine(path).repairs else set()
    except FileBusyError:
        return "live"
    except ERRORS as error:
        if contents_of(path).state == "live":  # resumed since the first look
            return "live"
        if (file := getattr(error, "filename", None) or path) not in missing:
            problems.append(Problem(file, None, error_text(error)))
    return "dead" if "dead" in states else "closed"


def _totals(main: Contents, found: list[Contents]) -> dict[str, dict[str, Any]]:
    """The datasets of `main`, with the storage of the parts, and the rows that a master does not show yet."""
    datasets = {name: dict(facts) for name, facts in main.datasets.items()}
    run = main.catalogue if main.catalogue and main.catalogue.kind == "master" else None
    unshown = set(main.sources[run.mapped - run.first :] if run else ())
    names = {entry.stamp(path): path for path, entry in run.owners.items()} if run else {}
    for part in found[1:]:
        owners = part.catalogue.owners if part.catalogue else {}
        for name, facts in part.datasets.items():
            if run:  # the master may have deleted or renamed what its parts hold
                name = names.get(owners[name].stamp(name), "") if name in owners else ""
            if (total := datasets.get(name)) and total["virtual"] and not facts["virtual"]:
                total["stored_bytes"] += facts["stored_bytes"]
                total["filters"] = facts["filters"]
                if part.path in unshown:
                    total["rows"] += facts["rows"]
                    total["bytes"] += facts["bytes"]
    return datasets


def _print_table(path: str, report: dict[str, Any]) -> None:
    parts = f" in {len(report['parts'])} parts" if report["parts"] else ""
    print(f"{path}: {report['state']}, {size_text(report['file_bytes'])}{parts}")
    table = [["dataset", "rows", "row shape", "type", "size", "stored", "filters"]]
    for name, facts in report["datasets"].items():
        rows, shape, dtype = facts["rows"], tuple(facts["row_shape"]), facts.get("times", facts["dtype"])
        if index := report["datasets"].get(facts.get("index")):  # shown as the column that was recorded
            rows = index["rows"]
            shape, dtype = {"text": ((), "str"), "bytes": ((), "bytes")}.get(facts["ragged"], ((None, *shape), dtype))
        sizes = [size_text(facts[size]) for size in ("bytes", "stored_bytes")]
        shown = name if name.isprintable() else repr(name)
        table.append(
            [shown, "-" if rows is None else f"{rows:,}", str(shape), dtype, *sizes, ", ".join(facts["filters"])]
        )
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
    if report["state"] == _STATES["dead"]:
        print("`h5fast recover` mends it.")
    for part in report["missing_parts"]:
        print(f"missing part: {part}")
