"""`--price`, as people type it."""

import pytest

from runner import api
from runner.cli import main
from runner.cli.project import defaults_for
from runner.errors import BadInput
from tests.support import write_files
from tests.unit.stored_runs import command


def prices_of(name, *arguments):
    defaults = defaults_for(name, list(arguments))
    context = main.get_command(None, name).make_context(name, list(arguments), default_map=defaults)
    return context.params["prices"]


@pytest.mark.parametrize("name", ["run", "resume", "loop"])
@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("m=3,15", {"m": (3, 15)}),
        (" m = $3.00 , $ 15 ", {"m": (3, 15)}),
        ("org/m:free=0,0", {"org/m:free": (0, 0)}),
        ("m?effort=high,x=0.25,1.", {"m?effort=high,x": (0.25, 1)}),
    ],
)
def test_a_price_is_read(name, text, wanted):
    assert prices_of(name, "--price", text) == wanted


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("3,15", "names no model"),
        ("m:3,15", "names no model"),
        ("m=3", "two amounts"),
        ("m=3/15", "two amounts"),
        ("m=0,25,1,25", "two amounts"),
        ("m=-3,15", "zero or more"),
        ("m=nan,15", "zero or more"),
        ("m=3,inf", "zero or more"),
        ("m=3,15/M", "zero or more"),
        # What a shell makes of m=$3,$15 and of m=$1.25,$10.
        ("m=,5", "leave the $ out"),
        ("m=.25,0", "leave the $ out"),
    ],
)
def test_a_bad_price_is_refused_with_its_form(text, words):
    told = command("run", "--price", text, code=2).stderr
    assert words in told and "MODEL=INPUT,OUTPUT" in told


def test_a_flag_replaces_the_projects_price_of_that_model_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(
        write_files(tmp_path, {"airlock.yaml": "price:\n  a: [1, 2]\n  b: {output: 4, input: 3}\n"})
    )
    for name in ("run", "loop"):
        assert prices_of(name) == {"a": (1, 2), "b": (3, 4)}
        assert prices_of(name, "--price=b=5,6", "--price=c=7,8") == {"a": (1, 2), "b": (5, 6), "c": (7, 8)}


@pytest.mark.parametrize(
    "arguments",
    [
        {"prices": ["m=3,15"]},
        {"prices": {"m": "35"}},
        {"prices": {"m": (3,)}},
        {"prices": {"m": (3, -1)}},
        {"prices": {"m": (float("nan"), 1)}},
        {"prices": {"": (3, 15)}},
        {"max_cost": float("nan")},
    ],
)
def test_the_api_refuses_a_bad_price_or_limit(arguments, tmp_path):
    with pytest.raises(BadInput, match=next(iter(arguments))):
        api.run(api.load_tasks(["create-file"]), out=tmp_path, **arguments)
