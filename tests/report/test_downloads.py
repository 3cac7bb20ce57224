import csv
import io

from hypothesis import given
from hypothesis import strategies as st

from rlverdict.report.downloads import csv_of
from rlverdict.report.tables.table import Table
from rlverdict.report.words import with_interval

numbers = st.integers(-(10**8), 10**8).map(lambda hundredths: hundredths / 100)


@given(st.lists(st.tuples(numbers, numbers, numbers), min_size=2, max_size=5))
def test_a_csv_holds_every_row_with_plain_numbers_and_no_formula(estimates):
    rows = [["=1,2", with_interval(*each, decimals=2) + "†"] for each in estimates]
    table = Table("T", ["Agent", "Mean"], rows, [False, True]).first(1, "summary.csv")
    header, *read = csv.reader(io.StringIO(csv_of(table)))
    assert header == ["Agent", "Mean", "Mean low", "Mean high", "Mean note"]
    assert [(a, *map(float, rest), note) for a, *rest, note in read] == [
        ("'=1,2", *each, "†") for each in estimates
    ]
