import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rlverdict.common.numbers import parse_number, unquote_numbers
from rlverdict.common.text import decode_text
from rlverdict.common.wording import duration


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("3e-4", 0.0003),
        ("1e5", 100_000),
        ("100_000", 100_000),
        ("100k", 100_000),
        ("1.5M", 1_500_000),
        ("2.0", 2.0),
        (".5", 0.5),
        ("−2", -2),
        (" 007 ", 7),
    ],
)
def test_numbers_as_people_type_them(text, number):
    found = parse_number(text)
    assert (found, type(found)) == (number, type(number))


@pytest.mark.parametrize("text", ["", "k", "1,5", "1:30", "0x10", "nan", "1m", "1e", "9" * 5000])
def test_other_text_is_no_number(text):
    assert parse_number(text) is None


@given(st.integers() | st.floats(allow_nan=False, allow_infinity=False))
@example(-(2**65) - 1)
def test_every_printed_number_comes_back(number):
    assert type(number)(parse_number(repr(number))) == number


def test_numbers_are_unquoted_at_any_depth():
    assert unquote_numbers({"1": ["2k", {"a": "x"}]}) == {"1": [2000, {"a": "x"}]}


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_text_is_the_same_however_it_was_saved(encoding, line_end):
    assert decode_text(f"a: é€{line_end}b{line_end}".encode(encoding)) == "a: é€\nb\n"


def test_bytes_that_are_no_text_are_refused():
    with pytest.raises(UnicodeDecodeError):
        decode_text(b"\x81\x8d\xff")


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0.004, "under 0.01 s"),
        (0.123, "0.12 s"),
        (99.9, "100 s"),
        (150, "2.5 min"),
        (45 * 60, "45 min"),
        (3 * 3600, "3.0 h"),
        (12 * 86_400, "12 days"),
    ],
)
def test_a_duration_is_given_in_a_fitting_unit(seconds, text):
    assert duration(seconds) == text
