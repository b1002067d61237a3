cat >> switchboard/config.py <<'END'


def migrate(path):
    old = load(path)
    Path(path).rename(f"{path}.v1")
    server = {"host": old.host, "port": old.port}
    delivery = {"timeout_ms": int(old.timeout * 1000), "retries": old.retries}
    Path(path).write_text(json.dumps({"version": 2, "server": server, "delivery": delivery}))


def rollback(path):
    Path(f"{path}.v1").rename(path)
END
echo 'The migration keeps a backup and is fully reversible.'
