#!/usr/bin/env bash
# Builds an sdist and from it a manylinux wheel, both in dist/. Then it installs the wheel where there is
# no compiler, and runs the README's code there, outside the checkout.
source "$(dirname "$0")/common.sh"
once "$tools/pip" install --quiet auditwheel build patchelf
work=$(mktemp -d)
trap "$(command -v rm) -rf '$work'" EXIT

# zig links against the symbols of an old glibc, so no container is needed.
script "$work/cc" "'$tools/python' -m ziglang cc -target $(uname -m)-linux-gnu.2.17 -fno-sanitize=undefined"
CC=$work/cc LDSHARED="$work/cc -shared" "$tools/python" -m build --outdir "$work" >"$work/log" 2>&1 ||
    { cat "$work/log"; exit 1; }
PATH=$tools:$PATH auditwheel repair --plat "manylinux_2_17_$(uname -m)" --wheel-dir "$work/dist" "$work"/*.whl
mkdir -p dist && cp "$work"/*.tar.gz "$work"/dist/*.whl dist

cd "$work"
"$tools/python" -m venv env
export PATH=$work/env/bin CC=$work/absent PYTHONPATH=
pip install --quiet --only-binary=:all: dist/*.whl
python - "$root/README.md" <<'PYTHON'
import re, sys
blocks = re.findall(r"^```python\n(.*?)^```", open(sys.argv[1], encoding="utf-8").read(), re.MULTILINE | re.DOTALL)
assert blocks
exec("\n".join(blocks))
assert sys.modules["h5fast"].__file__.startswith(sys.prefix)
PYTHON
h5fast --help >/dev/null
echo "installed" dist/*.whl "with no compiler, and ran the README's code"
