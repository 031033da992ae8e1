#!/usr/bin/env bash
# Compiles and links the `cuda` feature, with CUDA from conda-forge. It needs micromamba, and no GPU.
#
#   scripts/build_cuda.sh [CARGO'S FLAGS]     # by default --release
#
# CUDA_COMPUTE_CAP names the GPU's generation; the default, 90, is an H100's. The binary starts only
# where NVIDIA's driver, cuBLAS, cuRAND and NVRTC can be loaded.
set -euo pipefail
cd "$(dirname "$0")/.."

prefix="${CUDA_PREFIX:-$PWD/target/cuda-toolkit}"
if [ ! -x "$prefix/bin/nvcc" ]; then
  micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge cuda-version=13.0 \
    cuda-nvcc cuda-cudart-dev cuda-driver-dev cuda-nvrtc-dev libcublas-dev libcurand-dev
fi

export CUDA_HOME="$prefix/targets/x86_64-linux"
export CUDA_COMPUTE_CAP="${CUDA_COMPUTE_CAP:-90}"
export PATH="$PATH:$prefix/bin"
# The stubs stand in for the driver while linking.
export LIBRARY_PATH="$CUDA_HOME/lib:$CUDA_HOME/lib/stubs"

[ $# -gt 0 ] || set -- --release
cargo build --locked --features cuda --target-dir target/cuda "$@"
