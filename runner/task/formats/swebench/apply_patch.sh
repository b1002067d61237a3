#!/bin/sh
# Applies patch.diff with the commands that SWE-bench's harness tries, in the same order.
patch=$(dirname "$0")/patch.diff
grep -q '[^[:space:]]' "$patch" || exit 0

git apply --verbose "$patch" && exit 0
for command in 'git apply --verbose --3way' 'git apply --verbose --reject' 'patch --batch --forward --fuzz=5 -p1 -i'; do
    git checkout -q -- .
    git clean -fdq
    $command "$patch" >&2 && exit 0
done
git apply --check --reverse "$patch" && exit 0

# The harness does not test such a patch, so the hunks that did apply must not count.
git reset -q --hard
git clean -fdq
echo 'The patch does not apply.' >&2
exit 1
