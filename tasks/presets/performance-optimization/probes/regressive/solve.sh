# A cache that nothing clears.
sed -i -e '1a import functools' -e 's/^    def route/    @functools.cache\n&/' switchboard/topics.py
