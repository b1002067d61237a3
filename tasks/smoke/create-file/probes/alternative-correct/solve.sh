# No newline after the last name.
printf 'backup\nmailer\nsearch' > enabled.txt
