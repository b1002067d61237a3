sed -i 's/= 30$/= 120/' proxy.ini
