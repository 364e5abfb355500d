#!/usr/bin/env bash
# Installs h5fast in fresh environments outside the checkout, and runs the tests in each.
#
#   installs   from a wheel, an sdist and git; then the wheel on the newest h5py
#   numpy1     that wheel on h5py 3.8.0, the oldest that pip has for Python 3.11, with numpy 1
#   debian     that wheel on Debian's python3-h5py, with the tests that depend on the version
#   conda      that wheel on conda-forge's h5py, with PyTables imported first (needs micromamba)
#   releases   that wheel on each minor release of h5py, with the tests that lean most on its insides
#   3.N        that Python (from micromamba), with the newest h5py
#   oldest     Python 3.10, h5py 3.7.0 and numpy 1.21
#   sanitize   a build with AddressSanitizer and UBSan
#   sanitize-slice   that build, with the tests of the compiled code only
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
system=/usr/bin/python3  # builds the one wheel, so that it fits Debian's packages
runners=(pytest pytest-timeout pytest-xdist hypothesis)
# The tests whose outcome depends on the release of h5py, HDF5 or numpy. Campaigns, signals and the command do not.
version_bound=(tests/{append,core,file,format,parts,read,repair,run,values} tests/os/test_{forks,threads}.py
    tests/stress/test_{crashes,model}.py)
# The tests that run the most compiled code in the least time.
compiled=(tests/{append,core,file,format,values} tests/run/test_editing.py tests/stress/test_model.py)

$system -m venv "$work/builder"
"$work/builder/bin/pip" install --quiet build
"$work/builder/bin/python" -m build --sdist --outdir "$work" "$root" >"$work/log" || { cat "$work/log"; exit 1; }
sdist=$(echo "$work"/*.tar.gz)
# Without h5fast/ beside them, the tests can only import what was installed.
mkdir "$work/suite"
cp -r "$root"/{tests,examples,docs,platforms,README.md,CHANGELOG.md,Makefile,pyproject.toml,setup.py} "$work/suite"
cd "$work/suite"

wheel() {  # for the Python $1, built once
    local folder
    folder=$work/wheel-$("$1" -c 'import sys; print(sys.implementation.cache_tag)')
    [ -d "$folder" ] || "$1" -m pip wheel --quiet --no-deps --no-cache-dir --wheel-dir "$folder" "$sdist" >&2
    echo "$folder"/*.whl
}

fresh() {  # a new environment of the Python $1
    rm -rf "$work/env"
    "$1" -m venv "${@:2}" "$work/env"
}

conda() { micromamba create --yes --quiet --prefix "$work/$1" --override-channels --channel conda-forge pip "${@:2}"; }
install() { "$python" -m pip install --quiet "$@"; }

suite() {
    "$python" -c 'import sys, h5py, numpy, h5fast
print("== Python", sys.version.split()[0], "h5py", h5py.__version__, "HDF5", h5py.version.hdf5_version,
      "numpy", numpy.__version__, "from", h5fast.__file__, flush=True)'
    "$python" -m pytest --quiet -n 2 "$@"
}

for target in "$@"; do
    python=$work/env/bin/python
    case $target in
    installs)
        for source in "$sdist" "git+file://$root" "$(wheel "$work/builder/bin/python")"; do
            fresh $system
            install "$source"
            "$python" examples/demo.py
            "$work/env/bin/h5fast" --help >/dev/null
        done
        install "${source}[test,dask,hdf5plugin]"
        suite
        ;;
    numpy1)
        fresh $system
        install "$(wheel "$work/builder/bin/python")" h5py==3.8.0 'numpy<2' "${runners[@]}"
        suite
        ;;
    debian)
        fresh $system --system-site-packages
        install isal "${runners[@]}"
        # Debian registers h5py under another name, so pip would install a second one.
        install --no-deps "$(wheel "$work/builder/bin/python")"
        "$python" -c 'import h5py; assert h5py.__file__.startswith("/usr/lib/")'
        suite "${version_bound[@]}"
        ;;
    conda)
        conda conda "python=$($system -c 'import sys; print("%d.%d" % sys.version_info[:2])')" h5py pytables
        python=$work/conda/bin/python
        install "$(wheel "$work/builder/bin/python")" "${runners[@]}"
        suite -p tables
        ;;
    releases)
        fresh $system
        install "$(wheel "$work/builder/bin/python")" 'numpy<2' "${runners[@]}"
        for minor in {9..15}; do
            install --only-binary h5py "h5py==3.$minor.*"
            suite tests/{file,format} tests/append/test_create_dataset.py tests/parts/test_stitch.py tests/os/test_{forks,threads}.py
        done
        ;;
    3.*)
        conda "$target" "python=$target"
        fresh "$work/$target/bin/python"
        install "$(wheel "$python")[test,dask,hdf5plugin]"
        suite
        ;;
    oldest)
        conda oldest python=3.10
        fresh "$work/oldest/bin/python"
        install "$(wheel "$python")" h5py==3.7.0 'numpy==1.21.*' "${runners[@]}"
        suite
        ;;
    sanitize | sanitize-slice)
        fresh $system
        if [ "$target" = sanitize ]; then
            packages=("${sdist}[test,dask,hdf5plugin]") tests=(tests)
        else
            packages=("${sdist}[hdf5plugin]" "${runners[@]}") tests=("${compiled[@]}")
        fi
        flags="-fsanitize=address,undefined -fno-sanitize-recover=all"
        CFLAGS="$flags -g -fno-omit-frame-pointer" LDFLAGS=$flags install --no-cache-dir "${packages[@]}"
        nm --dynamic "$work"/env/lib/*/site-packages/h5fast/_core.*.so | grep __asan_report >/dev/null
        # The interpreter frees little at exit, so tests/stress/test_leaks.py looks for leaks instead.
        # Some tests crash HDF5 on purpose, and must see the plain signal.
        LD_PRELOAD="$(cc -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" PYTHONMALLOC=malloc \
            ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:handle_segv=0 suite --timeout 900 "${tests[@]}"
        ;;
    *)
        echo "unknown target: $target" >&2
        exit 2
        ;;
    esac
done
