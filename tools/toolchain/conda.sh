# shellcheck shell=bash
# Installs packages into Sluice's cache: conda-forge's, and what it lacks from apt.

cache=${SLUICE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/sluice}

say() { echo "sluice: $*" >&2; }

# Prints the first package manager that this machine has.
package_manager() {
  local name
  for name in micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}"; do
    type -P "$name" && return
  done
  return 1
}

# install_once NAME PACKAGES SOURCE COMMAND...: runs the command that fills `prefix`. The directory
# counts only once it has its stamp, so an interrupted install leads to a new one.
install_once() {
  mkdir -p "$cache"
  (
    flock --nonblock 9 || { say "waiting for another install into $cache" && flock 9; }
    [[ -e $prefix/.complete ]] && exit
    say "installing $2 from $3 into $prefix"
    rm -rf "$prefix"
    if ! "${@:4}" >"$prefix.log" 2>&1 </dev/null; then
      tail -n 20 "$prefix.log" >&2
      say "could not install $1; the whole log is $prefix.log"
      exit 1
    fi
    touch "$prefix/.complete"
  ) 9>"$cache/lock" || exit
}

# conda_environment NAME PACKAGE...: sets `prefix` to an environment that holds the packages.
# The directory is named after the package list, so a changed list leads to a new install.
conda_environment() {
  local name=$1 manager
  shift
  prefix=$cache/$name-$(echo "$*" | sha256sum | cut -c1-8)
  [[ -e $prefix/.complete ]] && return

  if ! manager=$(package_manager); then
    say "found no usable $name, and no micromamba, mamba or conda to install it with."
    say "Put one of those three on PATH (none needs root), or install this yourself: $*"
    exit 1
  fi
  install_once "$name" "$*" conda-forge \
    "$manager" create --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
}

add_with_pip() { mkdir "$prefix" && "${prefix%/*}/bin/python3" -m pip install "$1"; }

# pip_package REQUIREMENT: adds it to the environment in `prefix`.
pip_package() {
  local prefix=$prefix/pip-$1
  install_once "$1" "$1" pip add_with_pip "$1"
}

# With package lists of its own, apt needs no root and changes nothing on the machine.
unpack_from_apt() {
  local apt=(apt-get -o "Dir::State::Lists=$prefix/apt" -o "Dir::Cache=$prefix/apt")
  mkdir -p "$prefix/apt/partial" && cd "$prefix/apt" && "${apt[@]}" update &&
    "${apt[@]}" download "$1" && dpkg-deb --extract ./*.deb "$prefix" && rm -r "$prefix/apt"
}

# apt_package NAME: sets `prefix` to the files of the distribution's package, without its
# dependencies.
apt_package() {
  prefix=$cache/$1-apt
  [[ -e $prefix/.complete ]] && return

  if ! type -P apt-get >/dev/null; then
    say "found no usable $1, and no apt-get to fetch it with. Install it yourself, on PATH."
    exit 1
  fi
  install_once "$1" "$1" apt unpack_from_apt "$1"
}
