#!/usr/bin/env bash
# Builds h5fast for Linux on 64-bit ARM, and runs an ARM Python on it under qemu-user.
#
#   arm.sh                the tests
#   arm.sh ARGUMENT...    python with those arguments, such as `-m pytest tests/os`
source "$(dirname "$0")/common.sh"
python=$systems/arm/python
packages=$python/lib/python$version/site-packages

debian qemu-user libc6-arm64-cross libstdc++6-arm64-cross
once foreign_python linux-aarch64 "$python"
mapfile -t wanted < <(requirements)
once foreign_packages "$packages" --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 "${wanted[@]}"

cross_build "h5fast/_core.cpython-${version/./}-aarch64-linux-gnu.so" aarch64-linux-gnu.2.17 \
    -I"$python/include/python$version" -I"$packages/numpy/_core/include"

# The kernel cannot start an ARM program, so `sys.executable` is a script, and children are emulated too.
script "$python/bin/python" "env QEMU_LD_PREFIX=/usr/aarch64-linux-gnu qemu-aarch64 -0 '$python/bin/python' '$python/bin/python$version'"
script "$python/bin/h5fast" "'$python/bin/python' -m h5fast"
script "$python/bin/cc" "'$tools/python' -m ziglang cc -target aarch64-linux-gnu"  # for the libraries that tests preload

[ $# -gt 0 ] || set -- -m pytest -n 2 --timeout 3000
PYTHONPATH=$root H5FAST_LEAK_CALLS=20000 exec "$python/bin/python" "$@"
