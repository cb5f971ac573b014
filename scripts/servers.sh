#!/bin/sh
# Gets the servers that the tests start, where it can. Tests that lack theirs skip, and say why.

get() { # a conda-forge package, and the Debian package
    if command -v micromamba >/dev/null; then
        [ -d .tools/servers ] && verb=install || verb=create
        micromamba "$verb" --quiet --yes --prefix "$PWD/.tools/servers" -c conda-forge "$1" && return
    fi
    if command -v apt-get >/dev/null && [ "$(id -u)" = 0 ]; then
        apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes "$2" && return
    fi
    echo "Could not install $1: put it on PATH to run its tests." >&2
}

command -v redis-server >/dev/null || get redis-server redis-server
command -v rabbitmq-server >/dev/null || get rabbitmq-server rabbitmq-server
command -v temporal >/dev/null || get temporalio-cli temporalio-cli
command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 ||
    get postgresql postgresql
