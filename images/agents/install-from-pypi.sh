# Installs an agent's `pypi` packages under $PREFIX, with a Python and a C library of their own.
# The agent thus runs in any image, and the task's Python stays the one on the PATH.
# It needs $python, $as_of, $overrides and $commands, and takes the packages as its arguments.
pip install --quiet --no-cache-dir --target /tmp/tools uv==0.14.0 py-rattler==0.30.0
PYTHONPATH=/tmp/tools python3 - "$python" "$PREFIX/python" <<'END'
import asyncio, os, sys
from rattler import VirtualPackage, install, solve

async def main(version, folder):
    records = await solve(["conda-forge"], [f"python {version}.*"], virtual_packages=VirtualPackage.detect())
    await install(records, folder, show_progress=False)

asyncio.run(main(*sys.argv[1:]))
# Its threads can crash an ordinary exit.
os._exit(0)
END

printf '%s\n' $overrides > /tmp/overrides.txt
add() {
  /tmp/tools/bin/uv pip install --quiet --no-cache --compile-bytecode --python "$PREFIX/python/bin/python" \
    --override /tmp/overrides.txt "$@"
}
# Not every mirror knows when a file was published.
{ [ -n "$as_of" ] && add --exclude-newer "$as_of" "$@" 2> /dev/null; } || add "$@"

mkdir -p "$PREFIX/bin" "$PREFIX/lib" "$PREFIX/libexec"
libraries=$(find "$PREFIX/python" -type f \( -name '*.so*' -o -path '*/bin/python3*' \) -print0 |
  xargs -0 ldd 2> /dev/null | grep -oE '\s/(usr/)?lib[^ ]*' | sort -u)
cp -L $libraries "$PREFIX/lib"
printf '#!/bin/sh\nexec %s --library-path %s %s -I -X utf8 "$@"\n' \
  "$PREFIX"/lib/ld-linux* "$PREFIX/python/lib:$PREFIX/lib" "$PREFIX/python/bin/python" > "$PREFIX/libexec/python"
# A program that starts another Python must go through that script too.
echo "import sys; sys.executable = '$PREFIX/libexec/python'" \
  > "$PREFIX/python/lib/python$python/site-packages/airlock.pth"
for command in $commands; do
  [ -f "$PREFIX/python/bin/$command" ] || { echo "The packages have no command '$command'." >&2; exit 1; }
  printf '#!/bin/sh\nexec %s %s "$@"\n' "$PREFIX/libexec/python" "$PREFIX/python/bin/$command" > "$PREFIX/bin/$command"
  chmod +x "$PREFIX/bin/$command"
done
chmod +x "$PREFIX/libexec/python"
