# shellcheck shell=bash
# Installs what the other scripts need. They source it; everything it says goes to standard error.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TARGET=${CARGO_TARGET_DIR:-$ROOT/target}
# Python packages, NVIDIA's tools among them, stay out of the system's own.
WHEELS=$TARGET/wheels
LINTERS=$TARGET/linters
MATURIN=$TARGET/maturin
JUPYTER=$TARGET/jupyter
# This folder holds one folder for each release of Triton.
TRITONS=$TARGET/tritons
export NVIDIA=$WHEELS/nvidia/cu13
# This folder holds the releases of llc that come from conda-forge, and a link such as llc-20 to each.
OLDER_LLCS=$TARGET/older-llcs

say() { echo "regroom: $*" >&2; }

give_up() {
  say "$@"
  exit 3
}

# need_packages FILE-OR-COMMAND=DEBIAN-PACKAGE...
need_packages() {
  local need missing=() elevate=()
  for need; do
    [[ -e ${need%=*} ]] || command -v "${need%=*}" >/dev/null || missing+=("${need#*=}")
  done
  ((${#missing[@]})) || return 0
  command -v apt-get >/dev/null ||
    give_up "install by hand what Debian calls ${missing[*]}, so that these are found: ${*%=*}"
  if ((EUID != 0)); then
    command -v sudo >/dev/null || give_up "run this as root: apt-get install ${missing[*]}"
    elevate=(sudo)
  fi
  say "installing ${missing[*]} with apt-get"
  "${elevate[@]}" apt-get update -qq >&2 </dev/null || say "apt-get update failed; trying the package lists as they are"
  "${elevate[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" \
    >/dev/null </dev/null || give_up "apt-get could not install ${missing[*]}; install them by hand"
}

# need_wheels NAME==VERSION...
need_wheels() {
  local wheel name missing=()
  for wheel; do
    name=${wheel%==*}
    [[ -d $WHEELS/${name//-/_}-${wheel#*==}.dist-info ]] || missing+=("$wheel")
  done
  ((${#missing[@]})) || return 0
  # All are installed at once, because pip does not merge into a folder, such as nvidia/, that is already there.
  pip_install "$WHEELS" --no-deps "$@"
}

need_nvidia_tools() {
  need_wheels nvidia-cuda-nvcc==13.5.37 nvidia-cuda-nvdisasm==13.5.76 nvidia-cuda-runtime==13.5.76 nvidia-nvvm==13.5.37 \
    nvidia-cuda-crt==13.5.37 nvidia-cuda-cccl==13.3.5.0.6 nvidia-cuda-cuobjdump==13.4.92
}

# Tells whether regroom would find a ptxas by itself, or has been told which to use.
has_ptxas() {
  local toolkit
  [[ -n ${REGROOM_PTXAS:-} ]] || command -v ptxas >/dev/null && return
  for toolkit in "${CUDA_HOME:-}" "${CUDA_PATH:-}" /usr/local/cuda; do
    [[ -n $toolkit && -x $toolkit/bin/ptxas ]] && return
  done
  return 1
}

need_python_linters() {
  [[ -x $LINTERS/bin/ruff && -d $LINTERS/mypy ]] || pip_install "$LINTERS" ruff==0.17.8 mypy==2.5.0
}

need_maturin() {
  [[ -x $MATURIN/bin/maturin ]] || pip_install "$MATURIN" maturin==1.17.1
}

need_jupyter() {
  [[ -d $JUPYTER/nbclient && -d $JUPYTER/ipykernel ]] || pip_install "$JUPYTER" nbclient==0.11.0 ipykernel==7.4.0
}

# need_triton VERSION
need_triton() {
  [[ -d $TRITONS/$1/triton-$1.dist-info ]] || pip_install "$TRITONS/$1" --no-deps --no-compile "triton==$1"
}

need_rust_linters() {
  local component
  for component in fmt:rustfmt clippy:clippy; do
    cargo "${component%:*}" --version &>/dev/null && continue
    say "installing ${component#*:} with rustup"
    rustup component add "${component#*:}" || give_up "install Rust's ${component#*:} by hand"
  done
}

# try_to_install_llc VERSION
# Installs the llc of that major version from Debian, or else that very version from conda-forge. If neither works,
# it prints the reason and fails.
try_to_install_llc() {
  local major=${1%%.*}
  local llc=llc-$major
  [[ -x $OLDER_LLCS/$llc ]] || command -v "$llc" >/dev/null && return

  if apt-cache show "llvm-$major" 2>/dev/null | grep -x "Package: llvm-$major" >/dev/null; then
    (need_packages "$llc=llvm-$major") && return
  fi
  if ! command -v micromamba >/dev/null; then
    echo "apt-get cannot install llvm-$major, and there is no micromamba to install it from conda-forge"
    return 1
  fi

  say "installing $llc with micromamba into $OLDER_LLCS"
  if ! micromamba create -q -y -p "$OLDER_LLCS/$major" --override-channels -c conda-forge "llvm-tools-$major=$1" \
    >&2 </dev/null; then
    echo "apt-get cannot install llvm-$major, and micromamba failed to install llvm-tools-$major=$1"
    return 1
  fi
  ln -sf "$major/bin/$llc" "$OLDER_LLCS/$llc"
}

# pip_install FOLDER ARG...
pip_install() {
  python3 -m pip --version &>/dev/null || need_packages /usr/bin/pip3=python3-pip
  say "installing ${*:2} with pip into $1"
  PIP_ROOT_USER_ACTION=ignore python3 -m pip install -q --upgrade --disable-pip-version-check --target "$@" \
    >&2 </dev/null || give_up "pip could not install ${*:2}"
}

need_build_tools() {
  [[ -x $HOME/.cargo/bin/cargo ]] && PATH=$PATH:$HOME/.cargo/bin
  command -v cargo >/dev/null || give_up "install Rust 1.95 or later first"
  need_packages cc=build-essential
  # Whoever has an LLVM 22 of their own points llvm-sys at it.
  [[ -n ${LLVM_SYS_221_PREFIX:-} ]] && return
  [[ $(llvm-config --version 2>/dev/null) == 22.* && -e $(llvm-config --includedir)/llvm-c/Core.h ]] && return
  need_packages llc-22=llvm-22 /usr/lib/llvm-22/include/llvm-c/Core.h=llvm-22-dev
}

# build_wheel FOLDER
# The wheel has the dev profile, so that it shares the dependencies that the other tests have built.
build_wheel() {
  need_build_tools
  need_maturin
  # The commands go to a folder of their own, or they would replace those that were built with LLVM.
  (cd "$ROOT" && CARGO_BUILD_BUILD_DIR=$TARGET "$MATURIN/bin/maturin" build --quiet --target-dir "$1/cargo" --out "$1")
}

# install_in_venv FOLDER ARG...
# Makes the virtual environment if it is not there. The arguments go to pip.
install_in_venv() {
  # Debian's Python can put pip into an environment only with another package, so pip works from outside.
  [[ -x $1/bin/python ]] || python3 -m venv --without-pip "$1"
  python3 -m pip --python "$1/bin/python" install -q --disable-pip-version-check "${@:2}" >&2 </dev/null ||
    give_up "pip could not install ${*:2}"
}

# run_python_tests VENV FILE ARG...
# Runs one file of tests/python. unittest exits with 5 where the arguments select none of its tests.
run_python_tests() {
  PYTHONDONTWRITEBYTECODE=1 "$1/bin/python" "$ROOT/tests/python/$2" "${@:3}" || (($? == 5 && $# > 2))
}

# cuda_to_ir SOURCE OUTPUT FLAG...
cuda_to_ir() {
  clang-22 -x cuda --cuda-device-only --cuda-gpu-arch=sm_80 --cuda-feature=+ptx87 -nocudainc -nocudalib -O2 \
    -I "$ROOT/examples" -fno-ident -fdebug-prefix-map="$ROOT"=. -S -emit-llvm "$1" -o "$2" "${@:3}"
}
