printf 'backup\nmailer\nsearch\n' > enabled.txt
sed -i '/^\[DEFAULT\]/,+2d' services.ini
