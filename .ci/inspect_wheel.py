"""Checks that a wheel's extension could be loaded by the system that the wheel's name promises."""

import re
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

import lief

#: The libraries that come with each system, or with its Python.
SYSTEM_LIBRARIES = {
    "manylinux": r"lib(c|m|dl|pthread|gcc_s)\.so\.\d|ld-linux-.*",
    "macosx": r"/usr/lib/lib(System\.B|iconv\.2|charset\.1)\.dylib",
    "win": r"(python3|vcruntime140|kernel32|ntdll|bcryptprimitives|userenv|ws2_32|api-ms-.*)\.dll",
}


def faults(binary: lief.Binary, platform: str) -> Iterator[str]:
    system = next(filter(platform.startswith, SYSTEM_LIBRARIES))
    processor = "ARM64" if platform.endswith(("aarch64", "arm64")) else "X86_64"
    if (found := binary.abstract.header.architecture.name) != processor:
        yield f"It is for {found}, not {processor}."
    if not any(entry.name.endswith("PyInit__rankfold") for entry in binary.exported_functions):
        yield "It does not export PyInit__rankfold."
    for library in libraries(binary):
        if not re.fullmatch(SYSTEM_LIBRARIES[system], library, re.IGNORECASE):
            yield f"It needs {library}."
    if isinstance(binary, lief.MachO.Binary):
        yield from macos_faults(binary, platform)


def libraries(binary: lief.Binary) -> list[str]:
    if isinstance(binary, lief.MachO.Binary):
        is_loaded = lief.MachO.LoadCommand.TYPE.LOAD_DYLIB
        return [library.name for library in binary.libraries if library.command == is_loaded]
    return list(binary.libraries)


def macos_faults(binary: lief.MachO.Binary, platform: str) -> Iterator[str]:
    promised = [int(number) for number in platform.split("_")[1:3]]
    needed = binary.build_version.minos if binary.has_build_version else binary.version_min.version
    if list(needed[:2]) > promised:
        yield f"It needs macOS {needed[0]}.{needed[1]}."
    if platform.endswith("arm64") and not binary.has_code_signature:
        yield "It has no signature, without which macOS on Arm loads nothing."
    # The linker lets any symbol stay undefined, for the sake of Python's.
    for binding in binary.bindings:
        if not binding.has_library and not re.match("_+Py", binding.symbol.name):
            yield f"No library defines {binding.symbol.name}."


def main(wheel: Path) -> None:
    lief.logging.disable()
    with zipfile.ZipFile(wheel) as archive:
        [name] = [name for name in archive.namelist() if name.endswith((".so", ".pyd"))]
        binary = lief.parse(archive.read(name))
    print(f"{wheel.name}: {name} needs {', '.join(libraries(binary))}")
    sys.exit("\n".join(faults(binary, wheel.stem.rpartition("-")[2])) or None)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
