#!/usr/bin/env bash
# pack.sh CC ARCHIVE [--into DIRECTORY FILE...]...: builds the bundle from files sorted into its
# directories. Of the files for lib/, only those that a program needs are kept.
set -euo pipefail
cc=$1 archive=$2
shift 2
limit=$((50 * 1024 * 1024))

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
bundle=$scratch/sluice-gpu

while (($#)); do
  if [[ $1 == --into ]]; then
    directory=$2
    shift 2
    continue
  fi
  case $directory in
    lib) target=$scratch/offered/${1##*/} ;;
    python) target=$bundle/$1 ;; # keeps its path in the checkout
    kit | samples | bench) target=$bundle/$directory/$(basename "$1" _bin) ;;
    *) target=$bundle/$directory/${1##*/} ;;
  esac
  install -D --mode="$(stat -L -c %a "$1")" "$1" "$target"
  shift
done
mv "$bundle/include" "$bundle/python/sluice"
chmod -R u+w "$bundle"
programs=("$bundle"/kit/* "$bundle"/samples/* "$bundle"/bench/* "$bundle/libexec/probe")
readelf=$("$cc" -print-prog-name=readelf)

# The C library is the machine's. So is the C++ one, unless it is too old.
mkdir -p "$bundle"/lib/{cxx,no_nccl}
for library in $("$readelf" -d "${programs[@]}" | sed -n 's/.*NEEDED.*\[\(.*\)\]/\1/p' | sort -u); do
  case $library in
    ld-linux* | lib[cm].so.* | libdl.so.* | libpthread.so.* | librt.so.* | libnccl.so.*) continue ;;
    libstdc++* | libgcc_s*) directory=lib/cxx ;;
    *) directory=lib ;;
  esac
  source=$scratch/offered/$library
  [[ -e $source ]] || source=$("$cc" -print-file-name="$library")
  cp "$source" "$bundle/$directory/$library"
done

# NCCL is four times the size limit, so a stand-in travels instead.
stand_in=$(dirname "$0")/no_nccl.c
aliases=()
for symbol in $("$readelf" -W --dyn-syms "${programs[@]}" |
  sed -n 's/.* UND \(nccl[A-Za-z0-9]*\).*/\1/p' | sort -u); do
  grep -q "$symbol(" "$stand_in" || aliases+=("-Wl,--defsym=$symbol=no_nccl_fail")
done
"$cc" -std=c11 -Wall -Wextra -Werror -shared -fPIC -Wl,-soname,libnccl.so.2 "$stand_in" \
  "${aliases[@]}" -o "$bundle/lib/no_nccl/libnccl.so.2"

tar -C "$scratch" --sort=name --owner=0 --group=0 --mtime=2000-01-01 -c sluice-gpu |
  gzip --no-name >"$archive"
size=$(stat -c %s "$archive")
if ((size >= limit)); then
  echo "The bundle has $size bytes, and must stay under $limit." >&2
  exit 1
fi
