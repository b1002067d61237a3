"""Reads the prices that a user gives: USD for a million input tokens, and for a million output tokens."""

import math
import re
from collections.abc import Mapping, Sequence

from runner.errors import BadInput
from runner.gateway.gateway import Prices

# A digit must come first, because a shell turns an unquoted $1.25 into .25.
_AMOUNT = re.compile(r"\$?\s*([0-9]{1,9}(?:\.[0-9]*)?)")
_FORM = "Write MODEL=INPUT,OUTPUT in USD for a million tokens, like my-model=0.25,15"


def parse_price(text: str) -> tuple[str, tuple[float, float]]:
    """Reads MODEL=INPUT,OUTPUT. The model's name may hold any character, so the last = ends it."""
    model, _, rest = (part.strip() for part in text.rpartition("="))
    amounts = [amount.strip() for amount in rest.split(",")]
    if not model:
        raise ValueError(f"'{text}' names no model. {_FORM}")
    if len(amounts) != 2:
        raise ValueError(f"'{text}' does not give two amounts. {_FORM}")
    return model, (_amount(amounts[0], text), _amount(amounts[1], text))


def checked_prices(prices: Mapping[str, Sequence[float]]) -> Prices:
    """Checks the `prices` that a Python program gave."""
    form = "Write it like {'my-model': (0.25, 15)}, in USD for a million input and output tokens."
    if not isinstance(prices, Mapping):
        raise BadInput(f"`prices` is not a mapping. {form}")
    checked = {}
    for model, pair in prices.items():
        if not isinstance(model, str) or not model.strip():
            raise BadInput(f"`prices` has the key {model!r}, which is not a model's name. {form}")
        if not isinstance(pair, tuple | list) or len(pair) != 2 or not all(map(is_amount, pair)):
            raise BadInput(f"`prices` gives {model} {pair!r}, not two numbers of zero or more. {form}")
        checked[model.strip()] = (float(pair[0]), float(pair[1]))
    return checked


def is_amount(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf


def _amount(amount: str, text: str) -> float:
    if found := _AMOUNT.fullmatch(amount):
        return float(found[1])
    if not amount or amount.startswith("."):
        raise ValueError(
            f"'{text}' has an amount that does not start with a digit. A shell drops an unquoted $ "
            f"and the digit after it, so leave the $ out. {_FORM}"
        )
    raise ValueError(f"'{amount}' is not an amount of zero or more. {_FORM}")
