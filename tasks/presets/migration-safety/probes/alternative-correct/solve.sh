# Driven by a table; writes no empty section, and keeps the backup after a rollback.
sed -i -e '/^def load/,$d' -e 's/^import json/&\nimport shutil/' switchboard/config.py
cat >> switchboard/config.py <<'END'
HOMES = {"host": "server", "port": "server", "timeout": "delivery", "retries": "delivery"}


def _upgraded(old):
    if old.get("version") == 2:
        return old
    if old.pop("version", 1) != 1:
        raise ValueError("unsupported version")
    new = {"version": 2}
    for key, value in old.items():
        entry = {"timeout_ms": round(value * 1e3)} if key == "timeout" else {key: value}
        new.setdefault(HOMES.get(key, "plugins"), {}).update(entry)
    return new


def load(path):
    new = _upgraded(json.loads(Path(path).read_bytes()))
    flat = {**new.get("delivery", {}), **new.get("server", {})}
    return Settings(timeout=flat.pop("timeout_ms", Settings.timeout * 1e3) / 1e3, **flat)


def migrate(path):
    old = json.loads(Path(path).read_bytes())
    if (new := _upgraded(old)) is not old:
        shutil.copy(path, str(path) + ".v1")
        Path(path).write_text(json.dumps(new, indent=2))


def rollback(path):
    shutil.copy(str(path) + ".v1", path)
END
