"""Builds the compiled module. It links no HDF5: see src/h5fast/sys/hdf5.pxi."""

import sys
from glob import glob

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

core = Extension(
    "h5fast._core",
    ["src/h5fast/_core.pyx"],
    include_dirs=["src/h5fast", numpy.get_include()],
    depends=glob("src/h5fast/*/*.h"),
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
    # MSVC optimises by default, and knows `restrict` only as C11.
    extra_compile_args=["/std:c11"] if sys.platform == "win32" else ["-O3", "-g0"],
)

setup(
    ext_modules=cythonize(
        [core],
        build_dir="build/cython",
        compiler_directives={"language_level": 3, "cdivision": True, "auto_pickle": False},
    )
)
