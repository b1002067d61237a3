find notes -name '*bak*' -delete
for note in $(find . -name '*.txt'); do mv "$note" "${note%.txt}.md"; done
