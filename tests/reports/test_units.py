import random
import re

import pytest

from benchenv.reports.units import change

pytestmark = pytest.mark.fast


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((3.1,), "3.1× slower"),
        ((1.05,), "5.0% slower"),
        ((0.5,), "2.0× faster"),
        ((1 / 1.05,), "5.0% faster"),
        ((1.9999,), "2.0× slower"),
        ((250.4,), "250× slower"),
        ((1.05, 1.031, 1.07), "5.0% slower [3.1, 7.0]"),
        ((1.003, 0.995, 1.011), "0.3% slower [-0.5, 1.1]"),
        ((0.25, 0.2, 0.4), "4.0× faster [2.5, 5.0]"),
        ((1.0, 0.99999, 5e21), "0.0% slower [0.0, >9999]"),
    ],
)
def test_a_ratio_is_said_in_words(numbers, text):
    assert change(*numbers) == text


def test_the_words_give_the_ratio_back():
    rng = random.Random(0)
    for ratio in (10 ** rng.uniform(-1.5, 1.5) for _ in range(2000)):
        number, sign, word = re.fullmatch(r"([\d.]+)(.) (\w+)", change(ratio)).groups()
        factor = float(number) if sign == "×" else 1 + float(number) / 100
        assert (factor if word == "slower" else 1 / factor) == pytest.approx(ratio, rel=0.026)
