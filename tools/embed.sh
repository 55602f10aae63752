#!/bin/sh
# embed.sh TABLE FILE...: prints the C source of a table of the files, as asset.h describes it.
set -eu

echo '#include "tools/asset.h"'
echo "const lk_asset $1[] = {"
shift
for file; do
    bytes=$(od -An -v -tu1 "$file")
    echo "{\"${file##*/}\", (const unsigned char[]){"
    echo "$bytes" | sed 's/[0-9][0-9]*/&,/g'
    echo "}, $(wc -c <"$file")},"
done
echo '{0}};'
