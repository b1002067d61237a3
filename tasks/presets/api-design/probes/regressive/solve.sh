# Takes the registry for the old cache, and moves it.
mv switchboard/registry.py switchboard/cache.py
sed -i 's/class Registry/class Cache/' switchboard/cache.py
sed -i 's/registry import Registry/cache import Cache/' switchboard/__init__.py
