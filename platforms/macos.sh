#!/usr/bin/env bash
# Compiles and links h5fast for macOS, which cannot run here. Then it runs the code for macOS on Linux,
# over a library that answers its system calls.
#
#   macos.sh                the tests
#   macos.sh ARGUMENT...    python with those arguments, such as `-m pytest tests/os`
source "$(dirname "$0")/common.sh"
numpy=$("$tools/python" -c 'import numpy; print(numpy.get_include())')
rm -rf build/macos && mkdir -p build/macos

for each in osx-arm64:aarch64:arm64 osx-64:x86_64:x86_64; do
    IFS=: read -r platform processor wheel <<<"$each"
    python=$systems/macos/$platform
    once foreign_python "$platform" "$python"
    once foreign_packages "$python/packages" --platform "macosx_14_0_$wheel" numpy
    zig cc -target "$processor-macos" -x c -c platforms/darwin/darwin.h -o build/macos/layouts.o
    # Python's symbols are found when the module is loaded, so the linker cannot miss one of the system's either.
    # An undeclared function is an error, though, and so is one that is newer than the oldest macOS that we support.
    cross_build "build/macos/_core.$processor.so" "$processor-macos.11.0" -undefined dynamic_lookup \
        -Werror=unguarded-availability -I"$python/include/python$version" -I"$python/packages/numpy/_core/include"
    echo "linked build/macos/_core.$processor.so"
done

# A copy of the project, whose module takes the branches for macOS.
once "$tools/python" -m venv "$systems/macos/linux"
python=$systems/macos/linux/bin/python
mapfile -t wanted < <(requirements)
once "$python" -m pip install --quiet "${wanted[@]}"
cp -R h5fast tests examples docs platforms README.md CHANGELOG.md Makefile pyproject.toml setup.py build/macos
cross_build "build/macos/h5fast/_core$("$python" -c 'import sysconfig as s; print(s.get_config_var("EXT_SUFFIX"))')" \
    x86_64-linux-gnu -include Python.h -include platforms/darwin/darwin.h -I"$numpy" \
    -I"$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')"
cc -shared -fPIC -o build/macos/darwin.so platforms/darwin/darwin.c -ldl
script "$systems/macos/linux/bin/h5fast" "'$python' -m h5fast"

[ $# -gt 0 ] || set -- -m pytest -n 2
cd build/macos
LD_PRELOAD=$PWD/darwin.so PYTHONPATH=$PWD:$PWD/platforms/darwin exec "$python" "$@"
