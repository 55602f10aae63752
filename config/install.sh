#!/bin/sh
# install.sh FILE TARGET: for `meson install`, whose own rules would overwrite an operator's file.
set -eu
target=${DESTDIR-}$2
if [ -e "$target" ] || [ -L "$target" ]; then
    echo "Keeping $target"
else
    install -D -m 644 "$1" "$target"
    echo "Installed $target"
fi
