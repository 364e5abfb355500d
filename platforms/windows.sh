#!/usr/bin/env bash
# Builds h5fast for Windows, and runs a Windows Python on it under Wine.
#
#   windows.sh                the tests
#   windows.sh ARGUMENT...    python.exe with those arguments, such as `-m pytest tests/os`
source "$(dirname "$0")/common.sh"
python=$systems/windows/python
packages=$python/Lib/site-packages

debian wine wine64
once foreign_python win-64 "$python"
mapfile -t wanted < <(requirements)
# pip reads the markers of dependencies for this system, so those that only Windows needs are named.
once foreign_packages "$packages" --platform win_amd64 "${wanted[@]}" colorama tzdata

# Wine 8 lacks the library from which Rust, and so polars, takes random bytes.
once zig cc -target x86_64-windows-gnu -shared platforms/wine/bcryptprimitives.c -o "$python/bcryptprimitives.dll"

# The warnings that are errors here are the extensions of C that MSVC lacks.
cross_build "h5fast/_core.cp${version/./}-win_amd64.pyd" x86_64-windows-gnu -DMS_WIN64 \
    -Werror=gnu -Werror=vla -Werror=pointer-arith -Werror=zero-length-array \
    -isystem "$python/include" -isystem "$packages/numpy/_core/include" "$python/libs/python${version/./}.lib"

dos() { echo "Z:${1//\//\\}"; }
# Wine's own C runtime lacks functions that numpy needs, so Microsoft's is used, which comes with Python.
export WINEPREFIX=$systems/windows/wine WINEDEBUG=-all WINEDLLOVERRIDES='ucrtbase=n;mscoree,mshtml,winedbg.exe='
export WINEPATH="$(dos "$python");$(dos "$python/Library/bin")" PYTHONPATH=$(dos "$root") LC_ALL=C.UTF-8
# That first session must end: under its services, an open file and its path get different volume numbers.
once env WINEDLLOVERRIDES=mscoree,mshtml= sh -c 'wine winecfg -v win10 && wineserver --wait'

# A small file system for each worker, for the tests of a full disk.
disks=$(mktemp -d)
trap '$sudo umount --lazy --quiet "$disks"/* || true; rm -rf "$disks"' EXIT
mkdir "$disks"/gw{0,1}
small_disk() { $sudo mount -t tmpfs -o size=64m,mode=777 none "$disks/$1"; }
if small_disk gw0 && small_disk gw1; then export H5FAST_SMALL_DISKS=$(dos "$disks"); fi

[ $# -gt 0 ] || set -- -m pytest -n 2 --timeout 600
# Python cannot start on a Unix terminal or on /dev/null, so it gets pipes.
true | wine "$python/python.exe" "$@" 2>&1 | cat
