# shellcheck shell=bash
# What ./quickstart, ./check and the other scripts share: getting Debian's packages, and building.
# Everything here reports on standard error, which leaves standard output to results.

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
# shellcheck disable=SC2034 # for the scripts that read this file
cache=${XDG_CACHE_HOME:-$HOME/.cache}/warmfs

say() {
    echo "${0##*/}: $*" >&2
}

die() {
    say "$@"
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        sudo "$@"
    fi
}

# is_installed 'PACKAGE|ALTERNATIVE...'
is_installed() {
    local names
    IFS='|' read -ra names <<<"$1"
    [[ $(dpkg-query --show --showformat '${db:Status-Abbrev}' "${names[@]}" 2>/dev/null) == *[ih]i\ * ]]
}

update_package_lists() {
    [[ ${package_lists_updated:-} ]] || as_root apt-get -qq update >&2 ||
        say "apt-get update failed; going on with the lists that there are"
    package_lists_updated=yes
}

# install_packages PACKAGE...: installs those that are missing. None of them may start a service.
install_packages() {
    local package missing=()
    if ! have apt-get; then
        say "there is no apt-get; going on as if these Debian packages' equals were installed: $*"
        return
    fi
    for package; do
        is_installed "$package" || missing+=("${package%%|*}")
    done
    ((${#missing[@]} > 0)) || return 0
    local install=(apt-get install -qq --no-install-recommends --no-remove "${missing[@]}")
    ((EUID == 0)) || have sudo || die "there is no sudo; as root run: apt-get update && ${install[*]}"
    say "installing ${missing[*]}"
    update_package_lists
    # Left to itself, needrestart restarts the services whose libraries were upgraded.
    as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_MODE=l "${install[@]}" >&2
}

# unpack_package PACKAGE FOLDER: gives its files without its scripts, so no service and no boot entry.
unpack_package() {
    say "unpacking $1, without installing it"
    mkdir -p "$2" &&
        (cd "$2" && apt-get -qq -o APT::Sandbox::User=root download "$1" >&2 &&
            dpkg-deb --extract ./*.deb . && rm ./*.deb)
}

find_conda() {
    type -P micromamba || type -P conda
}

# fetch_from_conda PACKAGE FOLDER: fails if there is neither micromamba nor conda.
fetch_from_conda() {
    local conda
    conda=$(find_conda) || return
    say "fetching $1 from conda-forge"
    rm -rf "$2"
    "$conda" create --yes --quiet --prefix "$2" --override-channels -c conda-forge "$1" >&2
}

install_build_packages() {
    install_packages gcc libc6-dev cmake ninja-build 'pkgconf|pkg-config' ca-certificates fuse3 \
        libfuse3-dev librdmacm-dev libibverbs-dev 'libcurl4-openssl-dev|libcurl4-gnutls-dev' \
        liblmdb-dev libxxhash-dev libevent-dev libxml2-dev libjansson-dev libssl-dev
}

# Without it an ordinary user cannot unmount. systemd makes it, so a minimal root has none.
provide_mtab() {
    local link=(ln -sf /proc/self/mounts /etc/mtab)
    [[ ! -e /etc/mtab ]] || return 0
    say "fusermount3 needs /etc/mtab: ${link[*]}"
    as_root "${link[@]}" 2>/dev/null || say "have root run that, or what you mount cannot be unmounted"
}

# configure FOLDER [CMAKE_OPTION...]: a folder that exists keeps its generator.
configure() {
    CMAKE_GENERATOR=Ninja cmake -S "$root" -B "$@" --log-level=WARNING >&2
}

# build FOLDER [CMAKE_OPTION...]
build() {
    configure "$@"
    cmake --build "$1" --parallel "$(nproc)" >&2
}
