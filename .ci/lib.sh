# Shared by the scripts beside it.

step() {
    echo "+ $*"
    "$@"
}

# Installs those of the Debian packages that are missing.
need_packages() {
    local package missing=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    if ((${#missing[@]})); then
        step apt-get update -qq
        DEBIAN_FRONTEND=noninteractive step apt-get install -y -qq --no-install-recommends "${missing[@]}"
    fi
}
