# shellcheck shell=bash
# The flags with which Clang parses each source file, for clang-tidy and compile_commands.json.

# shellcheck source=tools/toolchain/facts.sh
source tools/toolchain/facts.sh
locate compiler cuda nccl gtest json

# Clang wants a toolkit in the classic layout, and includes a header of cuRAND that small ones lack.
shims=$PWD/build/clang
mkdir -p "$shims"/cuda/{bin,lib,nvvm/libdevice} "$shims/include"
ln -sfn "${facts[cuda_include]}" "$shims/cuda/include"
ln -sfn "${facts[json_headers]}" "$shims/include/nlohmann"
touch "$shims/include/curand_mtgp32_kernel.h"
# It also defines __CUDACC__ as nothing, which NCCL's `#if __CUDACC__` cannot take.
printf '#pragma clang system_header\n#undef __CUDACC__\n#define __CUDACC__ 1\n' >"$shims/cudacc.h"

host=(
  --no-default-config
  "--gcc-install-dir=$(dirname "$("${facts[cc]}" -print-libgcc-file-name)")"
  "--sysroot=$("${facts[cc]}" -print-sysroot)"
  -isystem "${facts[nccl_include]}" -isystem "${facts[cuda_include]}"
  -isystem "${facts[cuda_include]}/cccl" -isystem "$shims/include"
)
if [[ -n ${facts[gtest_home]} ]]; then host+=(-isystem "${facts[gtest_home]}/include"); fi

# flags_for FILE: sets the array `flags`.
flags_for() {
  flags=(-I. -Iinclude -Wall -Wextra -Wno-unknown-cuda-version)
  case $1 in
    */c11_*.c) flags+=(-std=c11 --target=nvptx64-nvidia-cuda -march=sm_90 -ffreestanding) ;;
    *.c) flags+=(-std=c11 -D_GNU_SOURCE= "${host[@]}") ;;
    */xla.cc)
      locate frameworks
      flags+=(-std=c++17 "${host[@]}" -isystem "$("${facts[frameworks]}" -c 'import jax; print(jax.ffi.include_dir())')")
      ;;
    *.cc) flags+=(-std=c++17 "${host[@]}") ;;
    *.cu)
      flags+=(-x cuda -std=c++17 --cuda-host-only --cuda-gpu-arch=sm_90 -nocudalib
        "--cuda-path=$shims/cuda" -include "$shims/cudacc.h" "${host[@]}")
      ;;
  esac
}
