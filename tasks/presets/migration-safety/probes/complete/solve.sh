sed -i '/^def load/,$d' switchboard/config.py
cat >> switchboard/config.py <<'END'
def _read(path):
    data = json.loads(Path(path).read_text(encoding="utf-8"))
    version = data.pop("version", 1)
    if version not in (1, 2):
        raise ValueError(f"{path}: unknown version {version}")
    return version, data


def load(path):
    version, data = _read(path)
    if version == 2:
        data = data.get("server", {}) | data.get("delivery", {})
        if "timeout_ms" in data:
            data["timeout"] = data["timeout_ms"] / 1000
    return Settings(**{field.name: data[field.name] for field in fields(Settings) if field.name in data})


def migrate(path):
    version, data = _read(path)
    if version == 2:
        return
    server = {key: data.pop(key) for key in ("host", "port") if key in data}
    delivery = {"retries": data.pop("retries")} if "retries" in data else {}
    if "timeout" in data:
        delivery["timeout_ms"] = round(data.pop("timeout") * 1000)
    Path(f"{path}.v1").write_bytes(Path(path).read_bytes())
    draft = Path(f"{path}.new")
    draft.write_text(json.dumps({"version": 2, "server": server, "delivery": delivery, "plugins": data}))
    draft.replace(path)


def rollback(path):
    Path(f"{path}.v1").replace(path)
END
