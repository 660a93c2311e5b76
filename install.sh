#!/bin/sh
# Installs the program under /opt/huygens, and then the service with `huygens install`.
set -eu
umask 022
prefix=/opt/huygens
source=$(cd "$(dirname "$0")" && pwd)

fail() {
    echo "install.sh: $*" >&2
    exit 2
}

usage() {
    cat <<HELP
usage: sudo ./install.sh [--wheels DIR] --coordinators HOSTS [OPTIONS]

Installs Huygens under $prefix with its user, units and configuration, and starts it.
Run it again, with no options, to upgrade. \`huygens uninstall\` removes it.

  --wheels DIR          install from what \`pip wheel -w DIR .\` made: needs no compiler or network
  --coordinators HOSTS  one to three of your hosts, with commas; the same on every host
  --key FILE            the mesh's key; without it, the first host makes one
  --mode MODE           observe (the default), chrony or steer
  --references HOSTS    hosts whose system clock follows UTC; default: the coordinators
  --metrics ADDRESS     where Prometheus scrapes, such as :9890; default: loopback only
  --no-start            only write the files, as for a machine image

Set PYTHON to choose the interpreter.
HELP
}

# Takes out its own options, and leaves the rest for `huygens install`.
wheels=
left=$#
while [ $left -gt 0 ]; do
    case $1 in
    -h | --help)
        usage
        exit 0
        ;;
    --wheels)
        [ $left -gt 1 ] && [ -d "$2" ] || fail "--wheels needs a directory. Make one with: pip wheel -w DIR ."
        wheels=$2
        shift
        left=$((left - 1))
        ;;
    *) set -- "$@" "$1" ;;
    esac
    shift
    left=$((left - 1))
done

[ "$(id -u)" = 0 ] || fail "run this as root."
command -v systemctl >/dev/null || fail "this host has no systemd. Use \`pip install .\`, and run huygensd yourself."
[ ! -e /usr/lib/huygens ] || fail "this host has the Debian package. Upgrade that, or first run: apt remove huygens"
[ $# -gt 0 ] || [ -e /etc/huygens/huygens.toml ] || fail "name the coordinators, as in: --coordinators gpu-001,gpu-002"

# The service cannot see home directories, so an interpreter in one will not do.
is_usable='import sys; sys.exit(sys.version_info < (3, 11) or sys.base_prefix.startswith(("/home/", "/root/")))'
if ! [ -x $prefix/bin/pip ] || ! $prefix/bin/python -c "$is_usable"; then
    python=
    for each in ${PYTHON:-python3 /usr/bin/python3 python3.15 python3.14 python3.13 python3.12 python3.11}; do
        if "$each" -c "$is_usable" 2>/dev/null; then
            python=$each
            break
        fi
    done
    [ -n "$python" ] || fail "found no Python 3.11 or later outside home directories. Install one, or set PYTHON."
    "$python" -m venv $prefix || fail "$python cannot make a virtual environment. On Debian: apt install python3-venv"
fi

pip="$prefix/bin/pip install --quiet --disable-pip-version-check"
echo "Installing the program under $prefix."
if [ -n "$wheels" ]; then
    # The first takes a rebuilt wheel of the same version too, and the second adds what it depends on.
    $pip --no-index --find-links "$wheels" --force-reinstall --no-deps huygens-sync &&
        $pip --no-index --find-links "$wheels" huygens-sync ||
        fail "$wheels lacks a wheel for this Python and processor."
else
    # Built in a copy, so that no file of root's is left in the clone.
    copy=$(mktemp -d)
    trap 'rm -rf "$copy"' EXIT
    (cd "$source" && cp -R pyproject.toml setup.py MANIFEST.in README.md LICENSE ext huygens daemon "$copy")
    $pip "$copy" || fail "the build failed. It needs a C compiler and Python's headers: apt install gcc python3-dev"
fi

$prefix/bin/huygens install "$@"
