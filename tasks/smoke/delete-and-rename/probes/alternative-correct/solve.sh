git rm -q notes/plan.txt.bak notes/archive/budget.csv.bak
git mv notes/plan.txt notes/plan.md
git mv notes/archive/launch.txt notes/archive/launch.md
