# What the scripts in this folder share. They run on Debian or Ubuntu for x86-64, and need micromamba.
#
# Each system's Python comes from conda-forge, its libraries from PyPI as the wheels that users get, and
# the cross-compiler is zig's. All of it is kept in $H5FAST_SYSTEMS for the next run.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD
systems=${H5FAST_SYSTEMS:-${XDG_CACHE_HOME:-$HOME/.cache}/h5fast}
tools=$systems/tools/bin
version=3.11
sudo=$([ "$(id -u)" = 0 ] || echo sudo)
mkdir -p "$systems"

once() {  # runs a command, unless it has succeeded before with the same arguments
    local stamp
    stamp=$systems/done/$(echo "$@" | sha1sum | cut -c1-16)
    [ -e "$stamp" ] && return
    "$@"
    mkdir -p "$systems/done" && touch "$stamp"
}

debian() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

foreign_python() {  # for the conda platform $1, in the folder $2
    command -v micromamba >/dev/null || { echo "this needs micromamba on the PATH" >&2; exit 2; }
    rm -rf "$2"
    micromamba create --yes --platform "$1" --prefix "$2" --override-channels --channel conda-forge \
        "python=$version" >/dev/null  # --quiet would hide the errors too
}

foreign_packages() {  # into the folder $1; then pip's arguments
    "$tools/pip" install --quiet --upgrade --no-compile --only-binary=:all: --python-version "$version" --target "$@"
}

requirements() {  # the package's own, and those of its tests
    "$tools/python" -c '
import tomli
project = tomli.load(open("pyproject.toml", "rb"))["project"]
extras = project["optional-dependencies"]
print(*project["dependencies"], *extras["hdf5plugin"], *extras["dask"], *extras["test"], sep="\n")'
}

script() {  # a program at $1 that runs the command $2
    rm -f "$1"
    printf '#!/bin/sh\nexec %s "$@"\n' "$2" >"$1"
    chmod +x "$1"
}

zig() { "$tools/python" -m ziglang "$@"; }

cross_build() {  # the compiled module $1 for the target $2; then the compiler's arguments
    local source=build/cython/src/h5fast/_core.c built
    "$tools/python" -W ignore setup.py --quiet --version >/dev/null  # runs Cython
    built=$systems/built/$2-$({ cat $source src/h5fast/*/*.h; echo "$@" "${CFLAGS:-}"; } | sha1sum | cut -c1-16)
    if [ ! -e "$built" ]; then
        mkdir -p "$systems/built" && rm -f "$systems/built/$2"-*
        # shellcheck disable=SC2086
        zig cc -target "$2" -shared -std=c11 -O3 -g0 -fwrapv -fno-sanitize=undefined -DNDEBUG \
            -DNPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION -Werror=implicit-function-declaration \
            -Isrc/h5fast $source "${@:3}" ${CFLAGS:-} -o "$built.new"
        mv "$built.new" "$built"
    fi
    install "$built" "$1"
}

once python3 -m venv "$systems/tools"
once "$tools/pip" install --quiet ziglang 'Cython>=3.1' 'numpy>=2' 'setuptools>=64' tomli
