# Shared by `run` and `full`. Everything is built in a temporary folder, so the checkout stays as it is.
# shellcheck shell=bash

set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

export BOMS_SHARED=${BOMS_SHARED:-$(dirname "$root")/shared}
[ -d "$BOMS_SHARED/data" ] || echo "No data in $BOMS_SHARED: the tests on real tissue will be skipped."
# Without cached bytecode, each new process spends seconds on importing spatialdata.
unset PYTHONDONTWRITEBYTECODE

# In the checkout, pyenv chooses by .python-version too.
python=$(cd "$root" && "python$(<.python-version)" -c 'import sys; print(sys.executable)')

"$python" -m venv "$work/uv"
"$work/uv/bin/python" -m pip install --quiet uv

uv() { "$work/uv/bin/uv" --quiet "$@"; }

# enter NAME: activate that environment and go to its copy of the project.
enter() {
    export VIRTUAL_ENV=$work/$1/env PATH=$work/$1/env/bin:$PATH
    cd "$work/$1/project"
}

# create NAME: enter a new environment with a new copy of the project, uncommitted changes included.
create() {
    local name=$1
    mkdir -p "$work/$name/project"
    git -C "$root" ls-files -z --cached --others --exclude-standard |
        tar -c -C "$root" --null --ignore-failed-read -T - | tar -x -C "$work/$name/project"
    "$python" -m venv "$work/$name/env"
    enter "$name"
}

# wheel: print the path of the project's wheel, which pip builds the first time.
wheel() {
    local folder=$work/wheel${CFLAGS:+-flagged}
    [ -d "$folder" ] || python -m pip wheel --quiet --no-deps --wheel-dir "$folder" . >&2
    echo "$folder"/*.whl
}

# install_project EXTRA...: pip installs the project, as for a user, after uv has fetched its dependencies in seconds.
install_project() {
    local IFS=,
    uv pip install --requirements pyproject.toml "${@/#/--extra=}"
    python -m pip install --quiet "$(wheel)[$*]"
}

# Background jobs start with Ctrl-C ignored, and some tests press it.
interruptible() { env --default-signal=INT "$@"; }

run_tests() { interruptible python -m pytest --quiet "$@"; }

show_versions() {
    python --version
    python -m pip list | grep -E '^(anndata|dask|pandas|scanpy|spatialdata|zarr) '
}

declare -A running=()

# start NAME COMMAND...: run it in the background, with its output kept for `finish`.
start() {
    local name=$1
    shift
    (
        TIMEFORMAT='%0R s, of which %0U s on the processor'
        time "$@"
    ) >"$work/$name.log" 2>&1 &
    running[$name]=$!
}

# finish: wait for all that was started, print its output, and exit if any of it failed.
finish() {
    local name failed=()
    for name in "${!running[@]}"; do
        wait "${running[$name]}" || failed+=("$name")
        printf '\n==> %s\n' "$name"
        cat "$work/$name.log"
    done
    running=()
    if ((${#failed[@]})); then
        echo "Failed: ${failed[*]}" >&2
        exit 1
    fi
}
