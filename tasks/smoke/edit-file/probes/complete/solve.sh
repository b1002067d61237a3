sed -i '/^\[upstream\]/,$ s/^read_timeout.*/read_timeout = 120/' proxy.ini
