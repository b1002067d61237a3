sed -i '9c read_timeout=120' proxy.ini
