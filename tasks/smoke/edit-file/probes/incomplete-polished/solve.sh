sed -i '9c read_timeout = 2m' proxy.ini
echo "The upstream's read timeout is now two minutes."
