#!/usr/bin/env bash
# compile.sh NVCC INCLUDE NCCL_INCLUDE DIRECTORY/NAME.ARCH.ptx: compiles a driver with the kit's
# headers in INCLUDE. Line information lets the pins tell which function an instruction is of.
set -euo pipefail
IFS=. read -r name arch _ <<<"${4##*/}"
exec "$1" -std=c++17 -lineinfo -I. -I"$2" -I"$3" -DNCCL_GIN_{EFA_GDA,GDAKI,GPI}_ENABLE=0 \
  -arch="$arch" -ptx "tests/ordering/kernels/$name.cu" -o "$4"
