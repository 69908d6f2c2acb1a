"""Builds the Cython kernels. Those in `_kernels/vector` are compiled once per instruction set, from one source."""

import os
import platform
import subprocess
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("src/boms/_kernels")
SHARED_UTILITY = "boms._kernels._cyutility"
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
    "auto_pickle": False,
}
# How many 16-float sums fit in the registers, and the flags for GCC or Clang and for MSVC.
INSTRUCTION_SETS = {
    "baseline": (2, [], []),
    "avx2": (5, ["-mavx2", "-mfma"], ["/arch:AVX2"]),
    "avx512": (
        10,
        ["-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mfma", "-mprefer-vector-width=512"],
        ["/arch:AVX512"],
    ),
}
MSVC = platform.system() == "Windows"
TARGET = (os.environ.get("ARCHFLAGS") or sysconfig.get_platform()).lower()
X86 = TARGET.endswith(("x86_64", "amd64")) and "arm64" not in TARGET  # a universal build gets the baseline alone
# Python's own -fwrapv stops loops over `int` from vectorising.
FLAGS = ["/O2"] if MSVC else ["-O3", "-g0", "-fno-wrapv", "-fno-math-errno", "-fno-trapping-math"]
# Without these, GCC unrolls the 16-lane loops, or makes them a memset or memcpy, in place of vectorising them.
GCC_FLAGS = ["--param=max-completely-peel-times=12", "-fno-loop-unroll-and-jam", "-fno-tree-loop-distribute-patterns"]


class BuildApart(build_ext):
    """Builds on all cores. Variants share a C file, so each gets its own folder of objects."""

    def build_extensions(self):  # noqa: D102
        self.parallel = self.parallel or os.cpu_count()
        if MSVC:
            self.compiler.initialize()  # here, or the threads race to do it
        elif b"clang" not in subprocess.check_output([*self.compiler.compiler_so, "--version"]):
            for extension in self.extensions:
                extension.extra_compile_args = extension.extra_compile_args + GCC_FLAGS
        compile_objects = self.compiler.compile

        def compile_apart(sources, output_dir, macros, **options):
            rows = dict(macros).get("BOMS_ROWS", "any")
            return compile_objects(sources, output_dir=f"{output_dir}/{rows}", macros=macros, **options)

        self.compiler.compile = compile_apart
        super().build_extensions()


def variants(module):
    """The extensions that are built from one translated module."""
    package, _, name = module.name.rpartition(".")
    if not package.endswith(".vector"):
        return [module]
    return [
        Extension(
            f"{package}.{instruction_set}.{name}",
            module.sources,
            depends=module.depends,
            define_macros=[("BOMS_ROWS", str(rows))],
            extra_compile_args=FLAGS + (msvc_flags if MSVC else flags),
        )
        for instruction_set, (rows, flags, msvc_flags) in INSTRUCTION_SETS.items()
        if X86 or instruction_set == "baseline"
    ]


sources = [*sorted(KERNELS.rglob("*.pyx")), KERNELS / "_cyutility.c"]
modules = cythonize(
    [
        Extension(".".join(source.with_suffix("").parts[1:]), [source.as_posix()], extra_compile_args=FLAGS)
        for source in sources
    ],
    compiler_directives=DIRECTIVES,
    include_path=["src"],
    shared_utility_qualified_name=SHARED_UTILITY,
)
setup(ext_modules=[variant for module in modules for variant in variants(module)], cmdclass={"build_ext": BuildApart})
