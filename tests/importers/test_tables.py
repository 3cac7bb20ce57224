import gzip
import json

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlverdict.common.errors import UserError
from tests.importers.reading import notes, outcomes, read, refusal, write

CLEAN = "agent,env,seed,score\nPPO,Ant,2,1234.5\nPPO,Ant,10,-0.25\nZoë,Ant,2,3\nZoë,Ant,10,4\n"
EXPECTED = {("PPO", "Ant"): [1234.5, -0.25], ("Zoë", "Ant"): [3, 4]}
SEMICOLONS = CLEAN.replace(",", ";")
RECORDS = [
    {"agent": agent, "env": env, "seed": seed, "score": score}
    for (agent, env), scores in EXPECTED.items()
    for seed, score in enumerate(scores)
]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("cp1252"),
        gzip.compress(CLEAN.encode()),
        CLEAN.replace("Zoë", "Zoe\u0308", 1),
        "sep=;\n" + SEMICOLONS.replace(".", ","),
        SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
        CLEAN.replace("1234.5", '"1,234.5"').replace("-", "−"),
        "Results, May\nRows,4\n\n" + CLEAN + ",,,\n\n",
        CLEAN.replace("\n", ",\n").replace(",", ", "),
        CLEAN.replace("agent,env,seed,score", "Algorithm,Task,Random seed,Final return (points)"),
        CLEAN.replace("Zoë,Ant,2", "agent,env,seed,score\nZoë,Ant,2.0"),
        CLEAN + "Total,,,1241.25\n",
        CLEAN + "PPO,Ant,mean,617.125\n",
        CLEAN.replace("PPO,Ant,2", "PPO,ant,2"),
        "|" + CLEAN.replace(",", "|").replace("\n", "|\n|")[:-1],
    ],
    ids=range(18),
)
def test_untidy_files_give_the_clean_result(tmp_path, content):
    assert outcomes(write(tmp_path / "a.csv", content)) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("agent,env,seed,score\n", "no rows"),
        ("1.5,2.5\n3.5,4.5\n", "no header"),
        (CLEAN + "PPO,Ant,02,7\n", "line 6: the run PPO on Ant (2) is a duplicate of"),
        (CLEAN + "PPO,An", "line 6: the last line is cut short"),
        (CLEAN + 'PPO,"An', "line 6: a quotation mark"),
        (CLEAN.replace(",-0.25", ""), "line 3: there are fewer cells"),
        (CLEAN.replace("0.25", "0,25"), "line 3: there are more cells"),
        (CLEAN.replace("-0.25", "#DIV/0!"), "line 3: '#DIV/0!' in column 'score' is not a number"),
        (CLEAN.replace("-0.25", "3 ± 1"), "each run's own score"),
        (SEMICOLONS.replace("0.25", "0,25"), "Use one mark"),
        (CLEAN.replace("PPO,Ant,10", ",Ant,10"), "line 3: the column 'agent' is empty"),
        (CLEAN.replace("PPO,Ant,10", "ppo,Ant,10"), "rename.ppo=PPO"),
        (CLEAN.replace("score", "perf"), "columns.score="),
        (CLEAN.replace("seed", "score"), "2 columns are called 'score'"),
        ("agent,seed,return,reward\nA,0,1,2\n", "columns.score=return"),
        ("agent,env,mean,std\nA,x,1,2\n", "summaries"),
        ("agent,score,status\nA,1,meh\n", "'meh' is not a status"),
        ("agent,run,steps,score\nA,0,5,1\nA,1,5,2\nA,0,6,3\n", "duplicate"),
        ("run,episode,steps,reward\n0,0,9,9\n0,1,50,50\n0,2,7,7\n", "columns.length=steps"),
        ("run,step,score\n0,1,1\n0,2,1\n0,2,3\n", "line 4: this duplicates"),
        ("run,step,score\n0,0.5,1\n", "'0.5' in column 'step' is not a count"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, content, message):
    path = write(tmp_path / "a.csv", content)
    said = refusal(path)
    assert message in said
    assert str(path) in said


@pytest.mark.parametrize(
    ("cell", "point", "comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)]
)
def test_an_ambiguous_number_needs_the_decimal_mark(tmp_path, cell, point, comma):
    path = write(tmp_path / "a.csv", f"agent;env;score\nA;x;{cell}\n")
    assert "decimal=point or decimal=comma" in refusal(path)
    assert outcomes(path, decimal="point") == {("A", "x"): [point]}
    assert outcomes(path, decimal=",") == {("A", "x"): [comma]}


def test_no_run_of_a_long_table_is_dropped(tmp_path):
    cells = ["1,ok", ",", "n/a,", "NaN,", "-inf,ok", "5,crashed", ",diverged"]
    text = "seed,score,status\n" + "".join(f"{i},{cell}\n" for i, cell in enumerate(cells))
    path = write(tmp_path / "ppo.csv", text)
    statuses = [1, "failed", "failed", "diverged", "diverged", "failed", "diverged"]
    assert outcomes(path, env="x") == {("ppo", "x"): statuses}
    assert read(path).tables.scores["score"].count() == 1


def test_in_a_wide_table_a_gap_is_a_failure_and_a_short_column_is_fewer_runs(tmp_path):
    path = write(tmp_path / "maze.csv", ",A,B\n0,1,4\n1,,5\n2,3,\n")
    assert outcomes(path) == {("A", "maze"): [1, "failed", 3], ("B", "maze"): [4, 5]}
    assert "runs never made, not as failures: B." in notes(path)


@pytest.mark.parametrize(
    "content",
    [
        "task,seed,PPO,Zoë\nAnt,0,1234.5,3\nAnt,1,-0.25,4\n",
        "agent,env,seed_0,seed_1,mean\nPPO,Ant,1234.5,-0.25,617\nZoë,Ant,3,4,3.5\n",
        "agent,seed,Ant\nPPO,0,1234.5\nPPO,1,-0.25\nZoë,0,3\nZoë,1,4\n",
        ",0,1\nPPO,1234.5,-0.25\nZoë,3,4\n",
        "Final scores\n,PPO,Zoë,Remarks\n-,-,-,-\n0.0,1234.5,3,good\n1.0,-0.25,4,\nMean,617,3.5,\n",
        "PPO,Zoë,\n1234.5,3,0\n-0.25,4,1\n",
        "step,seed,PPO,Zoë\n5,0,9999,0\n5,1,0,0\n10,0,1234.5,3\n10,1,-0.25,4\n",
    ],
)
def test_wide_shapes(tmp_path, content):
    assert outcomes(write(tmp_path / "Ant.csv", content)) == EXPECTED


FRAME = pd.DataFrame(RECORDS)


@pytest.mark.parametrize(
    "content",
    [
        *(FRAME.to_json(orient=o) for o in ("records", "columns", "index", "split", "table")),
        FRAME.to_json(orient="records", lines=True),
        FRAME.to_dict("list"),
        {"version": 2, "meta": {"by": "us"}, "results": RECORDS},
        {"PPO": {"Ant": [1234.5, -0.25]}, "Zoë": {"Ant": [3, 4]}},
        {"Ant": {"PPO": [1234.5, -0.25], "Zoë": [3, 4]}},
        {"PPO": [1234.5, -0.25], "Zoë": [3, 4]},
        {"PPO": {"seed0": 1234.5, "seed1": -0.25}, "Zoë": {"seed0": 3, "seed1": 4}},
        [{"agent": agent, "scores": scores} for (agent, _), scores in EXPECTED.items()],
    ],
    ids=range(13),
)
def test_json_shapes(tmp_path, content):
    text = content if isinstance(content, str) else json.dumps(content)
    found = outcomes(write(tmp_path / "Ant.json", text))
    assert {cell: sorted(runs) for cell, runs in found.items()} == {
        cell: sorted(runs) for cell, runs in EXPECTED.items()
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"A": [1], "A": [2]}', "key 'A' twice"),
        ('{"A": [1,\n 2', "cut short"),
        ('{"A": [[1, 2], [3, 4]]}', "matrix"),
        ('{"A": [1, true]}', "not a number"),
        ('[{"seed": 0, "xs": [1, 2], "ys": [1]}]', "differ in length"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", "no rows"),
    ],
    ids=range(7),
)
def test_bad_json(tmp_path, content, message):
    assert message in refusal(write(tmp_path / "a.json", content))


def test_a_torn_line_of_json_lines_is_dropped_aloud(tmp_path):
    path = write(tmp_path / "a.jsonl", FRAME.to_json(orient="records", lines=True) + '{"agent": "P')
    assert outcomes(path) == EXPECTED
    assert "torn last line" in notes(path)


def test_parquet_keeps_null_apart_from_nan(tmp_path):
    content = {"agent": ["NA"] * 3, "run": [0, 1, 2], "score": [0.1, None, float("nan")]}
    pq.write_table(pa.table(content), tmp_path / "x.parquet")
    assert outcomes(tmp_path / "x.parquet") == {("NA", "x"): [0.1, "failed", "diverged"]}


def test_workbooks(tmp_path):
    path, book = tmp_path / "a.xlsx", openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Final")
    for row in [["Our results"], [], list(RECORDS[0]), *(list(r.values()) for r in RECORDS)]:
        sheet.append([None, *row])
    book.save(path)
    assert outcomes(path) == EXPECTED
    book.copy_worksheet(sheet)["E4"] = "=1+1"
    book.save(path)
    assert "sheet=Final" in refusal(path)
    assert outcomes(path, sheet="Final") == outcomes(path, sheet=2) == EXPECTED
    assert "row 4: a formula has no stored value" in refusal(path, sheet=3)


def test_checkpoints_give_the_last_evaluation_not_the_best(tmp_path):
    rows = "0,20,0,2\n0,10,0,90\n0,20,1,4\n0,10,1,90\n1,10,0,5\n1,20,0,\n2,20,0,nan\n"
    path = write(tmp_path / "a.csv", "seed,step,episode,return\n" + rows)
    assert outcomes(path, env="x") == {("a", "x"): [3, "failed", "diverged"]}
    first = read(path).tables.evaluations.query("run == 0")
    assert first["spent"].tolist() == first["step"].tolist() == [10, 10, 20, 20]


def test_training_episodes_give_the_mean_of_the_last(tmp_path):
    rows = "".join(f"7,{episode},{episode},5\n" for episode in range(30))
    path = write(tmp_path / "a.csv", "seed,episode,reward,length\n" + rows)
    assert outcomes(path, env="x") == {("a", "x"): [28]}
    assert outcomes(path, env="x", last_episodes=5) == {("a", "x"): [27]}
    assert outcomes(path, env="x", returns="evaluation") == {("a", "x"): [14.5]}
    assert read(path).tables.episodes["step"].tolist() == list(range(5, 151, 5))


def test_a_run_that_stopped_early_has_no_final_score(tmp_path):
    path = write(tmp_path / "a.csv", "seed,step,score\n0,5,1\n0,10,2\n1,5,9\n2,5,1\n2,10,3\n")
    assert outcomes(path, env="x") == {("a", "x"): [2, "failed", 3]}
    assert "at step 5 of 10" in notes(path)
    assert outcomes(path, env="x", keep_short_runs=True) == {("a", "x"): [2, 9, 3]}


def test_one_quantity_is_picked_from_a_table_of_many(tmp_path):
    text = "name,n_simu,global_step,tag,value\nA,0,1,loss,9\nA,0,1,reward,1\nA,0,2,reward,2\n"
    path = write(tmp_path / "x.csv", text)
    assert outcomes(path) == {("A", "x"): [2]}
    assert outcomes(path, tag="loss") == {("A", "x"): [9]}


ROWS = st.lists(
    st.tuples(st.sampled_from("AB"), st.integers(0, 12), st.floats(allow_nan=False)),
    min_size=1,
    max_size=8,
    unique_by=lambda row: row[:2],
)


@settings(max_examples=20)
@given(ROWS, st.randoms(), st.booleans())
def test_scores_are_exact_and_independent_of_row_order(tmp_path_factory, rows, random, seeded):
    def scores(rows):
        lines = [f"{agent},{f'{seed},' * seeded}{score!r}\n" for agent, seed, score in rows]
        path = tmp_path_factory.getbasetemp() / "order.csv"
        return outcomes(write(path, f"agent,{'seed,' * seeded}score\n" + "".join(lines)))

    expected = {}
    for agent, _, score in sorted(rows, key=lambda row: row[1 if seeded else 2]):
        expected.setdefault((agent, "order"), []).append(score if score * 0 == 0 else "diverged")
    assert scores(random.sample(rows, len(rows))) == expected


@settings(max_examples=150)
@given(st.data(), st.sampled_from(["csv", "json"]))
def test_a_mangled_file_is_read_or_refused_but_never_crashes(tmp_path_factory, data, kind):
    samples = {
        "csv": [CLEAN, ",A,B\n0,1,4\n1,,5\n", "run,step,episode,score\n0,1,0,1\n0,2,1,2\n"],
        "json": ['{"A": {"x": [1, 2]}}', '[{"seed": 0, "xs": [1, 2], "ys": [3, 4]}]'],
    }
    text = data.draw(st.sampled_from(samples[kind]))
    start = data.draw(st.integers(0, len(text)))
    noise = data.draw(st.text(',;"\n\t-.09e[]{}: é', max_size=3))
    text = text[:start] + noise + text[start + data.draw(st.integers(0, 6)) :]
    path = write(tmp_path_factory.getbasetemp() / f"mangled.{kind}", text)
    try:
        scores = read(path).tables.scores
    except UserError as error:
        assert str(path) in str(error)
    else:
        assert scores["score"].notna().tolist() == (scores["status"] == "ok").tolist()
