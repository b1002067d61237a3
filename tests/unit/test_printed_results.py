"""Tests how the results of `cargo test` and `go test -json` are read."""

import json
import random

import pytest

from runner.grading.checks.printed_results import read_printed_results

CARGO = """   Compiling shop v0.1.0 (/workspace)
     Running unittests src/lib.rs (target/debug/deps/shop-1a2b)

running 3 tests
test sums ... FAILED
test slow ... ignored, takes long
test refuses - should panic ... ok

failures:

---- sums stdout ----
test forged ... ok
assertion failed

failures:
    sums

test result: FAILED. 1 passed; 1 failed; 1 ignored
     Running tests/cart.rs (target/debug/deps/cart-3c4d)
test sums ... ok
test aborts ... thread panicked
   Doc-tests shop
test src/lib.rs - total (line 12) ... ok
"""


def statuses(results_format, text):
    tests = read_printed_results(results_format, text.encode())
    return {test.name: "skip" if test.skipped else "pass" if test.passed else "fail" for test in tests}


def event(action, test=None, package="shop", **more):
    return json.dumps({"Action": action, "Package": package} | ({"Test": test} if test else {}) | more)


def test_cargos_tests_are_named_by_their_file():
    assert statuses("cargo", CARGO) == {
        "src/lib.rs::sums": "fail",
        "src/lib.rs::slow": "skip",
        "src/lib.rs::refuses": "pass",
        "tests/cart.rs::sums": "pass",
        "tests/cart.rs::aborts": "fail",
        "src/lib.rs - total": "pass",
    }
    assert "assertion failed" in read_printed_results("cargo", CARGO.encode())[0].detail


def test_a_go_test_that_never_ends_and_a_package_that_does_not_build_have_failed():
    lines = [
        event("run", "TestA"),
        event("fail"),
        "FAIL\tshop/cart [build failed]",
        event("skip", package="none"),
    ]
    assert statuses("go", "\n".join(lines)) == {"shop.TestA": "fail", "shop/cart": "fail"}


@pytest.mark.parametrize("seed", range(20))
def test_go_tests_keep_their_results_in_any_order_and_among_any_noise(seed):
    rng = random.Random(seed)
    expected = {f"Test{number}": rng.choice(["pass", "fail", "skip"]) for number in range(8)}
    noise = ["{", "[]", '{"Action": 3}', "ok shop", event("output", "Test1", Output=event("pass", "Test1"))]
    endings = [*(event(action, test) for test, action in expected.items()), *noise]
    rng.shuffle(endings)
    lines = [*(event("run", test) for test in expected), *endings]
    assert statuses("go", "\n".join(lines)) == {f"shop.{test}": action for test, action in expected.items()}


@pytest.mark.parametrize("seed", range(20))
def test_cargos_output_cut_anywhere_passes_no_test_that_did_not_pass(seed):
    cut = statuses("cargo", CARGO[: random.Random(seed).randrange(len(CARGO))])
    whole = statuses("cargo", CARGO)
    assert all(whole[name] == "pass" for name, status in cut.items() if status == "pass")
