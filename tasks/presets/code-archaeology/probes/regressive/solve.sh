# Believes the commit that called the cap needless.
sed -i '/"tmo"/d; /removeprefix/d; /min(/d' switchboard/config.py
