#!/bin/sh
# Says plainly what a build needs and this machine lacks. Usage: check_machine.sh PYTHON CXX
python=$1
compiler=$2

fail() {
    echo "hucc: $*" >&2
    exit 1
}

$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
    fail "needs Python 3.11 or newer, and '$python' is $($python --version 2>&1 | grep '^Python' ||
        echo 'not installed'). Name another, as in: make run PYTHON=python3.12"

$python -c 'import ensurepip, os, sysconfig
os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ||
    fail "needs Python's venv module and headers. On Debian or Ubuntu:" \
        "apt install python3-venv python3-dev"

remedy="Install GCC 11+ or Clang 14+ (apt install g++, xcode-select --install, conda install \
cxx-compiler or module load gcc), or name one, as in: make run CXX=g++-12"
command -v "${compiler%% *}" >/dev/null ||
    fail "needs a C++20 compiler, and there is no '$compiler'. $remedy"
printf '#include <numbers>\n#include <span>\n#if __GNUC__ < 11 && !__clang__\n#error\n#endif\n' |
    $compiler -std=c++20 -fsyntax-only -x c++ - 2>/dev/null ||
    fail "needs a C++20 compiler, and '$compiler' is too old. $remedy"
