#!/bin/sh
# Installs the system programs that a make target needs, if they are missing, and says what it runs.
set -eu
cd "$(dirname "$0")/.."

have() { command -v "$1" >/dev/null 2>&1; }
run() { echo "+ $*" >&2; "$@"; }
fail() { echo "error: $*" >&2; exit 1; }

apt_install() {
  sudo=sudo
  [ "$(id -u)" != 0 ] || sudo=
  run $sudo apt-get update -qq
  run $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >/dev/null
}

# Into .tools/NAME, which the Makefile puts on PATH.
conda_install() {
  for conda in micromamba mamba conda; do
    if have $conda; then
      run $conda create --yes --quiet --prefix "$PWD/.tools/$1" --override-channels --channel conda-forge "$@"
      return
    fi
  done
  return 1
}

verilator_is_recent() { have verilator && verilator --version | grep -q '^Verilator [5-9]'; }

case $1 in
  venv)
    "$2" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
      fail "accy needs Python 3.11 or later; name one with: make PYTHON=python3.11 ..."
    if ! "$2" -c 'import ensurepip' 2>/dev/null && have apt-get; then apt_install python3-venv; fi
    ;;
  verilator)
    if ! have verilator || ! have c++; then
      if have apt-get; then apt_install verilator g++; elif have brew; then run brew install verilator; fi
    fi
    verilator_is_recent || conda_install verilator zlib lz4-c ||
      fail "install Verilator 5 or later: from apt, Homebrew or conda-forge, as 'verilator'"
    # So that it is on PATH wherever accy's commands are.
    [ ! -e .tools/verilator ] || ln -sf ../../.tools/verilator/bin/verilator .venv/bin/verilator
    ;;
  vulkan)
    if have apt-get; then
      set -- libvulkan1 mesa-vulkan-drivers vulkan-validationlayers spirv-tools
      [ "$(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed)" = $# ] || apt_install "$@"
    elif ! have spirv-val; then
      { have brew && run brew install vulkan-loader molten-vk vulkan-validationlayers spirv-tools; } ||
        fail "install the Vulkan loader, a driver such as Mesa's lavapipe, the validation layers and spirv-tools"
    fi
    ;;
  fst)
    # Verilator's writer of FST files includes these.
    if have apt-get && ! { [ -e /usr/include/zlib.h ] && [ -e /usr/include/lz4.h ]; }; then
      apt_install zlib1g-dev liblz4-dev
    fi
    ;;
  ccache)
    have ccache || { have apt-get && apt_install ccache; } || { have brew && run brew install ccache; } ||
      conda_install ccache || fail "install ccache, from apt, Homebrew or conda-forge"
    ;;
  chromium)
    if ! have chromium && ! have google-chrome; then
      { have apt-get && apt_install chromium; } || { have brew && run brew install --cask chromium; } ||
        fail "the tests of pages need chromium or google-chrome on PATH"
    fi
    ;;
  actionlint)
    have actionlint || conda_install actionlint || { have brew && run brew install actionlint; } ||
      fail "install actionlint, from conda-forge or Homebrew"
    ;;
  yosys)
    # The core uses packages and structs, which Yosys reads through its slang front end.
    { have yosys && yosys -p 'help read_slang' 2>/dev/null | grep -q 'slang-based'; } || conda_install yosys ||
      fail "synthesis needs a Yosys with read_slang: conda install -c conda-forge yosys"
    ;;
esac
