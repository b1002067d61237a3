from switchboard import Registry, Router, config, text, topics


def test_slugify():
    assert text.slugify("  Order #12: Paid! ") == "order-12-paid"


def test_star_is_one_segment():
    assert topics.matches("order.*", "order.paid")
    assert not topics.matches("order.*", "order.paid.late")


def test_router():
    router = Router()
    router.subscribe("order.paid", "billing")
    router.subscribe("user.*", "audit")
    assert router.route("order.paid") == ["billing"]


def test_registry():
    registry = Registry()
    registry.register("echo", print)
    assert registry.find("echo") is print


def test_settings(tmp_path):
    (tmp_path / "settings.json").write_text('{"port": 81, "theme": "dark"}')
    assert config.load(tmp_path / "settings.json") == config.Settings(port=81)
