# shellcheck shell=bash
# What the tests of the package and of other builds share: a throw-away copy of this machine with an
# ordinary user in it, and what that user must be able to do with any installation.

# shellcheck source=deploy/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../deploy/setup.sh"

SANDBOX_LIMIT=20m

# It holds all that a sandbox needs from the checkout, which its user may be unable to read.
work=$(mktemp --directory /tmp/warmfs-package.XXXXXX)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
umask 022

step() {
    echo "-- $* (at $SECONDS s)"
}

# From here on, what is written to the system's folders is lost when this mount namespace ends.
make_sandbox() {
    local layers=$work/layers folder
    mount -t tmpfs -o mode=755 layers "$layers"
    for folder in /usr /etc /var; do
        mkdir -p "$layers$folder"/{upper,work}
        mount -t overlay overlay "$folder" \
            -o "lowerdir=$folder,upperdir=$layers$folder/upper,workdir=$layers$folder/work"
    done
    mount -t tmpfs -o mode=755 run /run # no trigger of dpkg's finds the machine's systemd
    mount -t tmpfs tmp /var/tmp

    # As udev leaves it.
    cp -a /dev/fuse "$layers"
    chmod 666 "$layers/fuse"
    mount --bind "$layers/fuse" /dev/fuse

    ln -sf /proc/self/mounts /etc/mtab
    ip link set lo up
    useradd --create-home --home-dir "$layers/home" --no-log-init warmfs-tester
}

# call_in_new_shell FUNCTION ARGUMENTS WRAPPER...: it has this script's functions, $work and none of
# the caller's environment. ARGUMENTS are quoted for a shell.
call_in_new_shell() {
    "${@:3}" env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin WARMFS_CONFIG= \
        AWS_EC2_METADATA_DISABLED=true bash -Eeuo pipefail -c "
            $(declare -f)
            work=${work@Q} SECONDS=$SECONDS
            trap 'say \"failed: \$BASH_COMMAND\"' ERR
            $1 $2" "$0" </dev/null || exit
}

# in_sandbox FUNCTION [ARGUMENT...]: as root. Its mounts and processes end with it.
in_sandbox() {
    install_packages iproute2
    mkdir -p "$work/layers"
    call_in_new_shell "make_sandbox; $1" "$(quote "${@:2}")" \
        as_root timeout --foreground --verbose --signal KILL "$SANDBOX_LIMIT" \
        unshare --mount --net --pid --mount-proc --fork --kill-child
}

# as_user FUNCTION [ARGUMENT...]: within a sandbox, in that user's home.
as_user() {
    call_in_new_shell "export HOME=$work/layers/home; cd; $1" "$(quote "${@:2}")" \
        prlimit --memlock=$((8 << 20)) \
        setpriv --reuid warmfs-tester --regid warmfs-tester --clear-groups
}

quote() {
    echo "${@@Q}"
}

# expect TEXT PATTERN: an extended regular expression that one of the lines must match.
expect() {
    grep --quiet --extended-regexp -- "$2" <<<"$1" || die "nothing matches '$2' in: $1"
}

# expect_no TEXT PATTERN
expect_no() {
    ! grep --extended-regexp -- "$2" <<<"$1" >&2 || die "the lines above match '$2'"
}

# With the warmfs on PATH. It leaves the folder `origin`, which holds the file `sample`.
try_mounting() {
    step "$(type -P warmfs) mounts for $(id --user --name)"
    mkdir -p origin mount
    head --bytes 9M /dev/urandom >origin/sample
    warmfs mount origin mount --cache-size 64M
    expect "$(findmnt --noheadings --output FSTYPE mount)" '^fuse'
    cmp origin/sample mount/sample

    # A block is answered before it is on record, and only then can the shim find it.
    local deadline=$((SECONDS + 120))
    until [[ $(warmfs status mount --json) =~ \"shim_bytes\":\ *[1-9] ]]; do
        ((SECONDS < deadline)) || die "the shim reads nothing"
        warmfs run -- cmp origin/sample mount/sample
    done
    warmfs unmount mount
    expect_no "$(</proc/self/mounts)" " $PWD/mount "
}

# try_benchmark COMMAND...: one that runs fsbench, which fails if any phase reads a wrong byte.
try_benchmark() {
    local table phase
    step "$* benchmarks"
    table=$("$@" --limit 32M --cache-size 128M)
    echo "$table"
    for phase in direct cold warm hot; do
        expect "$table" "^ *$phase .*[1-9]"
    done
}

# With what pkg-config finds. It follows try_mounting.
try_library() {
    local flags
    step "the library's example builds and reads"
    read -ra flags < <(pkg-config --cflags --libs warmfs)
    cc "$(pkg-config --variable includedir warmfs)/../share/doc/warmfs/docs/examples/cat.c" \
        "${flags[@]}" -o warmfs-cat
    ./warmfs-cat origin --cache-size=64M sample | cmp - origin/sample
}
