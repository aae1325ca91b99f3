# shellcheck shell=bash
# Sourced from the root of the checkout. Keep it to bash 3.2, which is what macOS has.

say() { echo "set-up: $*" >&2; }
fail() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }

# Shows a command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1 </dev/null) || { echo "$output" >&2; return 1; }
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi
}

apt_get() {
    quietly as_root env DEBIAN_FRONTEND=noninteractive apt-get -y -o DPkg::Lock::Timeout=120 "$@"
}

# True if apt can be used without a prompt.
apt_is_ready() {
    have apt-get && as_root true 2>/dev/null || return 1
    # One unreachable source fails the update, yet the others may have what we need.
    apt_get update || true
}

is_new_python() { "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }
can_make_venv() { "$1" -c 'import ensurepip, venv' 2>/dev/null; }

# Prints a Python that is new enough, preferring one that can make a virtual environment.
find_python() {
    local name found=""
    for name in ${PYTHON:-python3 python3.11 python3.12 python3.13 python3.14 python3.15 python}; do
        is_new_python "$name" || continue
        if can_make_venv "$name"; then found=$name; break; fi
        found=${found:-$name}
    done
    [ -n "$found" ] && echo "$found"
}

make_venv() {
    local python package
    python=$(find_python) || fail "found no Python 3.11 or later: install one, or give its path in PYTHON"
    if ! can_make_venv "$python"; then
        package=$("$python" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')
        say "installing $package"
        { apt_is_ready && apt_get install --no-install-recommends "$package"; } ||
            fail "$python lacks its venv module. Run this, then try again: sudo apt-get install $package"
    fi
    quietly "$python" -m venv --clear .venv || fail "could not create .venv"
}

# The path counts too, since an editable install points at it.
fingerprint() { pwd -P; cat pyproject.toml; }
is_installed() { [ "$(cat ".venv/installed-$1" 2>/dev/null)" = "$(fingerprint)" ]; }

install_editable() { .venv/bin/python -m pip install --editable "$1"; }

# set_up_python base|dev
set_up_python() {
    local target=.
    if [ "$1" = dev ]; then target='.[dev]'; fi
    if [ -x .venv/bin/python ] && { is_installed "$1" || is_installed dev; }; then return; fi

    if ! is_new_python .venv/bin/python || ! .venv/bin/python -c 'import pip' 2>/dev/null; then make_venv; fi
    say "installing Tenterhook and its dependencies into .venv"
    rm -f .venv/installed-*
    quietly install_editable "$target" || fail "pip could not install $target"
    fingerprint > ".venv/installed-$1"
}

# Asks the product, so that we judge the very program that it will run.
private_redis() { .venv/bin/python -c "from tenterhook_service.process import private_redis; print(private_redis.$1())"; }

has_new_redis() { private_redis find_program >/dev/null 2>&1; }

# Ubuntu 22.04 and Debian 11 offer only Redis 6.
apt_redis_is_old() {
    LC_ALL=C apt-cache policy redis-server 2>/dev/null | grep -Eq 'Candidate: ([0-9]+:)?[1-6]\.'
}

redis_from_system() {
    if apt_is_ready && ! apt_redis_is_old; then
        say "installing redis-server with apt-get"
        apt_get install --no-install-recommends redis-server
    elif have brew; then
        say "installing redis with Homebrew"
        quietly brew install redis
    else
        return 1
    fi
}

redis_from_conda_forge() {
    local prefix
    have micromamba && prefix=$(private_redis user_directory)/redis || return 1
    say "installing Redis from conda-forge into $prefix"
    quietly micromamba create --yes --prefix "$prefix" --override-channels --channel conda-forge 'redis-server>=7'
}

set_up_redis() {
    if has_new_redis; then return; fi
    # A package that does not import must not pass for a missing Redis.
    private_redis user_directory >/dev/null || fail "Tenterhook does not import; if .venv is damaged, remove it"
    if redis_from_system && has_new_redis; then return; fi
    if redis_from_conda_forge && has_new_redis; then return; fi

    local problem="found no Redis 7 or later, and could not install one."
    if have brew; then
        fail "$problem Run this, then try again: brew install redis"
    elif have apt-get && ! apt_redis_is_old; then
        fail "$problem Run this, then try again: sudo apt-get install redis-server"
    fi
    fail "$problem Install micromamba or Homebrew, or put a newer redis-server first on PATH, then try again"
}
