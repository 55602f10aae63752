#!/bin/sh
# embed.sh FILE...: prints the C source of the table that server.h declares.
set -eu

echo '#include "tools/monitor/server.h"'
echo 'const lk_asset lk_assets[] = {'
for file; do
    bytes=$(od -An -v -tu1 "$file")
    echo "{\"${file##*/}\", (const unsigned char[]){"
    echo "$bytes" | sed 's/[0-9][0-9]*/&,/g'
    echo "}, $(wc -c <"$file")},"
done
echo '{0}};'
