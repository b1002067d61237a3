"""Turns comparisons into text."""

from collections import Counter


def table(comparison):
    if comparison.skipped:
        return f"{comparison.task}: skipped, because {comparison.skipped}"
    if comparison.broken:
        return f"{comparison.task}: BROKEN, because {comparison.broken}"
    width = max(len("workspace"), *(len(row.workspace) for row in comparison.rows))
    lines = [f"{comparison.task} ({comparison.seconds:.0f} s)", f"  {'workspace':{width}}  project  airlock"]
    for row in comparison.rows:
        remark = "" if row.agrees else f"DISAGREE: {row.airlock.reason or row.project.reason}"
        line = f"  {row.workspace:{width}}  {row.project.status:7}  {row.airlock.status:7}  {remark}"
        lines.append(line.rstrip())
    return "\n".join(lines)


def summary(comparisons):
    rows = [row for comparison in comparisons for row in comparison.rows]
    verdicts = Counter(row.project.status if row.agrees else "disagree" for row in rows)
    compared = sum(bool(comparison.rows) for comparison in comparisons)
    skipped = sum(bool(comparison.skipped) for comparison in comparisons)
    broken = sum(bool(comparison.broken) for comparison in comparisons)
    return (
        f"Tasks: {compared} compared, {skipped} skipped, {broken} broken.\n"
        f"Workspaces: {verdicts['pass']} pass on both sides, {verdicts['fail']} fail on both sides, "
        f"{verdicts['disagree']} disagree."
    )
