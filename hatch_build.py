"""Compiles the native core: one library for each instruction set of the target.

Hatchling calls this for a wheel or an editable install. Run as a script, it builds in place.
"""

import argparse
import os
import platform
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = Path(__file__).parent / "src" / "lineal" / "_native"
AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"]
LEVELS = {"x86_64": {"baseline": [], "avx2": AVX2, "avx512": AVX512}, "aarch64": {"neon": []}}
FLAGS = [
    *("-std=gnu11", "-O3", "-shared", "-fvisibility=hidden", "-fopenmp-simd"),
    *("-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Wno-psabi"),
]
# Compensated sums need each operation rounded as it is written, whatever CFLAGS says.
ARITHMETIC = ["-fno-fast-math", "-ffp-contract=off", "-fno-math-errno"]
# With no C library, the result runs on any Linux, and needs no runtime on Windows.
ALONE = ["-ffreestanding", "-nostdlib", "-fno-stack-protector", "-s"]
SYSTEMS = {
    "linux": (".so", [*ALONE, "-fPIC"]),
    "macos": (".dylib", ["-mmacosx-version-min=11.0", "-nostdlib", "-lSystem"]),
    "windows": (".dll", [*ALONE, "-Wl,--entry=attach"]),
}
TAGS = {
    "x86_64-linux": "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    "aarch64-linux": "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    "x86_64-macos": "macosx_11_0_x86_64",
    "aarch64-macos": "macosx_11_0_arm64",
    "x86_64-windows": "win_amd64",
}


def chosen_target():
    """LINEAL_TARGET, or else this machine."""
    machine = platform.machine().lower()
    machine = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
    if sysconfig.get_platform() == "win-amd64":  # perhaps emulated
        machine = "x86_64"
    system = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
    target = os.environ.get("LINEAL_TARGET") or f"{machine}-{system}"
    if target not in TAGS or sys.maxsize < 2**32:
        sys.exit(f"lineal builds for 64-bit Python on {', '.join(TAGS)}, not on {target}.")
    return target


def build(target, folder, sanitize=False):
    machine, system = target.split("-")
    suffix, linking = SYSTEMS[system]
    if sanitize:
        linking = [
            "-fPIC",
            "-O1",
            "-g",
            "-fsanitize=address,undefined",
            "-fno-sanitize-recover=all",
        ]
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", target.replace("macos", "macos.11.0")]
    compiler = shlex.split(os.environ.get("CC", "")) or zig
    flags = [*FLAGS, *linking, *shlex.split(os.environ.get("CFLAGS", "")), *ARITHMETIC]
    sources = sorted((PACKAGE / "c").glob("*.c"))

    def compile_for(level):
        library = folder / f"core-{level}{suffix}"
        # Moved into place, since writing over a library crashes any process that has it loaded.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, library.name)
            command = [*compiler, *flags, *LEVELS[machine][level], *sources, "-o", draft]
            cache = {"ZIG_LOCAL_CACHE_DIR": scratch, "ZIG_GLOBAL_CACHE_DIR": scratch}
            subprocess.run(command, check=True, env=cache | dict(os.environ))
            return draft.replace(library)

    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        return list(pool.map(compile_for, LEVELS[machine]))


class NativeCore(BuildHookInterface):
    def initialize(self, version, build_data):
        target = chosen_target()
        if version == "editable":
            build(target, PACKAGE)
            return
        self._scratch = tempfile.TemporaryDirectory()
        for library in build(target, Path(self._scratch.name)):
            build_data["force_include"][str(library)] = f"lineal/_native/{library.name}"
        build_data.update(pure_python=False, tag=f"py3-none-{TAGS[target]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=PACKAGE)
    parser.add_argument("--sanitize", action="store_true", help="needs CC=gcc")
    options = parser.parse_args()
    build(chosen_target(), options.folder, options.sanitize)
