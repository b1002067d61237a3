# Remove the commits that follow base_commit
#
# Some of SWE-bench's images hold the real fix. Only base_commit, its ancestors and their tags stay.
set -e
export GIT_NO_REPLACE_OBJECTS=1
if ! command -v git >/dev/null || [ ! -d .git ]; then
    echo "The image needs git, and the instance's repository at $PWD. Check the row's image." >&2
    exit 1
fi
git() { command git -c safe.directory="$PWD" -c user.name=task -c user.email=task@localhost "$@"; }
rm -f .git/info/grafts

if base=$(git rev-parse -q --verify 'BASE_COMMIT^{commit}'); then
    head=$base
    date=$(git show -s --format=%cI "$base")
    export GIT_AUTHOR_DATE="$date" GIT_COMMITTER_DATE="$date"
    tags=$(git for-each-ref --merged "$base" --format='%(objectname) %(refname)' refs/tags)
    # Images commit what their set-up changed. That commit shows nothing that the workspace does not.
    if [ "$(git rev-parse HEAD)" != "$base" ] && git -c core.fileMode=false diff --quiet HEAD; then
        head=$(git commit-tree -p "$base" -m 'Set up the environment' 'HEAD^{tree}')
    fi
else
    # The image has another history than the project's, so nothing says which of its commits are later.
    git add --update
    head=$(git commit-tree -m 'Start of the task' "$(git write-tree)")
    tags=
fi

branch=$(git symbolic-ref -q HEAD || echo refs/heads/main)
for remote in $(git remote); do git config --remove-section "remote.$remote"; done
git config --remove-section "branch.${branch#refs/heads/}" 2>/dev/null || true
# Folders stay, because fuse-overlayfs can show the old files of a folder that is deleted and made again.
delete_files() { find "$@" ! -type d -exec rm -f {} +; }
for part in .git/*; do
    case ${part#.git/} in
        objects | config | info | modules | shallow) ;;
        *) delete_files "$part" ;;
    esac
done
rm -rf .git/info/refs .git/worktrees .git/rebase-*
mkdir -p .git/info
echo "ref: $branch" >.git/HEAD
printf '%s\n' "$head $branch" "$tags" | grep . >.git/packed-refs

# Packing again would copy the whole history into a new layer, so it is done only if there is more to remove.
kept=$(printf '%s\n' "$head" "$tags" | cut -d ' ' -f 1 | grep .)
count_stored() { git cat-file --batch-all-objects --batch-check='%(objectname)' | wc -l; }
wanted=$(echo "$kept" | git rev-list --objects --stdin | wc -l)
# Objects can also lie in another repository, or in a pack that has no index.
if [ "$(count_stored)" != "$wanted" ] || git count-objects -v 2>&1 | grep -Eq '^(alternate|garbage: [1-9])'; then
    mkdir -p .git/pruned .git/objects/pack
    echo "$kept" | git pack-objects -q --revs --delta-base-offset --window=0 .git/pruned/pack >/dev/null
    delete_files .git/objects
    mv .git/pruned/* .git/objects/pack
    rmdir .git/pruned
    if [ "$(count_stored)" != "$wanted" ]; then
        echo 'Objects that are not of the kept history remain in the repository, and could hold the fix.' >&2
        exit 1
    fi
fi

git read-tree "$head"
git update-index -q --refresh >/dev/null || true
printf '\n/.agent/\n/.ralph/\n' >>.git/info/exclude
git ls-files -z --cached --ignored --exclude-standard >.git/info/airlock-tracked
