rm notes/*.bak
mv notes/plan.txt notes/plan.md
echo 'The backups are gone and the notes are Markdown.'
