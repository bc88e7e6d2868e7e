# shellcheck shell=bash
# Set-up that the other scripts here source.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/outrider
venv=$cache/venv

# Prints a name such as debian-12.
system_name() {
  # shellcheck source=/dev/null
  (. /etc/os-release 2>/dev/null && echo "${ID:-}-${VERSION_ID:-}") || true
}

# Debian 12's unversioned Boost is 1.74, which is too old.
case $(system_name) in
  debian-12) boost=1.81 tidy=22 ;;
  ubuntu-24.04) boost=1.83 tidy=19 ;;
  *) boost='' tidy=22 ;;
esac
build_packages=(
  ca-certificates cmake g++ ninja-build pkgconf protobuf-compiler
  "libboost"{,-filesystem,-json,-program-options}"$boost-dev"
  libcurl4-openssl-dev libfmt-dev libhwy-dev libpcre2-dev libprotobuf-dev libprotoc-dev
  libspdlog-dev libssl-dev libutf8proc-dev libxxhash-dev libyaml-cpp-dev prometheus-cpp-dev
)
test_packages=(
  ccache clang-format-19 "clang-tidy-$tidy" dpkg-dev eslint file git "libboost-test$boost-dev"
  openmpi-bin openssl python3-venv shellcheck tidy
)
# For the web page's tests. Ubuntu has Chromium only as a snap, so they are skipped there.
if [[ $(system_name) == debian-12 ]]; then test_packages+=(chromium chromium-driver); fi

say() { echo "outrider: $*" >&2; }

as_root() {
  if [[ $(id -u) == 0 ]]; then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    say "there is no sudo here. As root, run apt-get update and install those packages."
    return 1
  fi
}

apt_install() {
  local consent=(--yes)
  as_root apt-get update
  # Two versions of Boost cannot be installed together: let apt ask before it removes one.
  if [[ -t 0 && $(apt-get install --simulate --no-install-recommends "$@") == *$'\nRemv '* ]]; then
    consent=()
  fi
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install "${consent[@]}" --no-install-recommends "$@"
}

# Installs those of the named packages that are missing.
require_packages() {
  local package missing=()
  if [[ $(system_name) != @(debian-12|ubuntu-24.04) ]]; then
    say "only Debian 12 and Ubuntu 24.04 are set up automatically. Trying with what is installed."
    say "it needs CMake 3.25, Boost 1.81 or later, and your system's equivalents of: $*"
    return
  fi
  for package in "$@"; do
    dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null |
      grep -x installed >/dev/null || missing+=("$package")
  done
  if ((${#missing[@]})); then
    say "installing ${missing[*]}"
    apt_install "${missing[@]}"
  fi
}

# require_environment FOLDER REQUIREMENTS
# The virtual environment keeps a copy of the requirements that it was last made to meet.
require_environment() {
  local venv=$1 wanted=$2
  cmp --silent "$wanted" "$venv/requirements.txt" && [[ -x $venv/bin/python ]] && return
  say "installing the Python packages in $wanted into $venv"
  # The system's Python comes first, since python3-venv is installed for that one.
  [[ -x $venv/bin/python && -x $venv/bin/pip ]] || PATH=/usr/bin:$PATH python3 -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet --no-input --no-compile --requirement "$wanted"
  cp "$wanted" "$venv/requirements.txt"
}

require_python_packages() { require_environment "$venv" "$root/tools/requirements.txt"; }

# They are taken out of their packages, since installing those would start a Prometheus server.
require_prometheus() {
  PATH=$PATH:$cache/bin
  command -v prometheus >/dev/null && command -v promtool >/dev/null && return
  say "unpacking prometheus and promtool into $cache/bin"
  mkdir -p "$cache/bin"
  (
    folder=$(mktemp -d)
    trap 'rm -r "$folder"' EXIT
    cd "$folder" || exit
    apt-get download prometheus || { as_root apt-get update && apt-get download prometheus; }
    # Later releases have it in a package of its own.
    apt-get download promtool 2>/dev/null || true
    for package in ./*.deb; do dpkg-deb --extract "$package" .; done
    mv usr/bin/prometheus usr/bin/promtool "$cache/bin"
  )
}

# Prints how many compilers can run at once: one for each core, as far as 2 GiB each allows.
job_count() {
  local bytes limit file jobs
  bytes=$(($(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo) * 1024))
  for file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    limit=$(cat "$file" 2>/dev/null) || continue
    if [[ $limit =~ ^[0-9]+$ ]] && ((limit < bytes)); then bytes=$limit; fi
  done
  jobs=$((bytes >> 31))
  echo $((jobs < 1 ? 1 : jobs < $(nproc) ? jobs : $(nproc)))
}

# Configures and builds a CMake preset.
build_preset() (
  cd "$root" &&
    cmake --preset "$1" &&
    cmake --build --preset "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(job_count)}"
)

set_up_program() {
  require_packages "${build_packages[@]}"
  build_preset default
}

set_up_development() {
  require_packages "${build_packages[@]}" "${test_packages[@]}"
  local installer built=0
  # The installer mostly waits for downloads, so the build runs beside it.
  require_python_packages &
  installer=$!
  build_preset dev || built=$?
  wait "$installer"
  return "$built"
}

failed_steps=()

# step NAME COMMAND...: a failure is kept for `finish`, so that one run shows every problem.
step() {
  local start=$SECONDS
  say "running $1"
  "${@:2}" || failed_steps+=("$1")
  say "$1 took $((SECONDS - start)) s"
}

finish() {
  if ((${#failed_steps[@]})); then
    say "FAILED: ${failed_steps[*]}"
    exit 1
  fi
  say "$1"
}
