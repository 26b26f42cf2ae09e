"""Which column plays which part, and the types of ids and payloads."""

import pytest

from tests.cli.reading import contents, read, refusal, write

TABLE = "name,a,b,c,year,note\nx,1,2,3,2001,hi\ny,4,5,6,2002,\n"


@pytest.fixture
def table(tmp_path):
    return write(tmp_path / "a.csv", TABLE)


def test_the_choice_is_reported(table):
    notes = read(table, id_column="name", ignore_columns=["year"]).notes
    assert notes == [
        "vector: a, b, c (the columns of numbers)",
        "id: name",
        "payload: note (text)",
        "not used: year",
    ]


@pytest.mark.parametrize("columns", [["a,b,c"], ["A", " b", "c"], ["a..c"], ["2..4"], ["2,b..4"]])
def test_columns_are_named_numbered_or_spanned(table, columns):
    _, vectors, payloads = contents(table, vector_columns=columns)
    assert vectors == [[1, 2, 3], [4, 5, 6]]
    assert payloads[1] == {"name": "y", "year": 2002, "note": None}


def test_named_payload_columns_leave_the_vector(table):
    assert contents(table, payload_columns=["year"]) == (
        None,
        [[1, 2, 3], [4, 5, 6]],
        [{"year": 2001}, {"year": 2002}],
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"id_column": "nom"}, "no column 'nom', only name, a, b, c, year, note"),
        ({"vector_columns": ["c..a"]}, "comes before"),
        ({"vector_columns": ["a,name"]}, "line 2, column 'name': 'x' is not a number"),
        ({"vector_columns": ["name"]}, "line 2, column 'name': 'x' is not a number"),
        ({"vector_columns": ["a"], "vector_column": "b"}, "not both"),
        ({"sheet": "1"}, "--sheet does not apply"),
        ({"ignore_lines": "last"}, "--ignore-lines takes whole numbers"),
        ({"delimiter": "::"}, "one character"),
    ],
)
def test_wrong_options_are_named(table, options, words):
    assert words in refusal(table, **options)


@pytest.mark.parametrize(
    ("cells", "ids"),
    [
        ("7 -3 9223372036854775807", [7, -3, 2**63 - 1]),
        ("7 007", ["7", "007"]),
        ("7 9223372036854775808", ["7", "9223372036854775808"]),
        ("1.0 1.50 1e3", ["1.0", "1.50", "1e3"]),
        ("+1 2", ["+1", "2"]),
        ("0 -0", ["0", "-0"]),
        ("NA null true 0x10", ["NA", "null", "true", "0x10"]),
    ],
)
def test_ids_stay_as_typed(tmp_path, cells, ids):
    path = write(tmp_path / "a.csv", "ID,x\n" + "".join(f"{cell},1\n" for cell in cells.split()))
    assert contents(path)[0] == ids


def test_a_column_named_id_can_be_turned_down(tmp_path):
    path = write(tmp_path / "a.csv", "id,x\na,1\na,2\n")
    assert contents(path, no_id_column=True) == (None, [[1], [2]], [{"id": "a"}, {"id": "a"}])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("1||9007199254740993", [1, None, 2**53 + 1]),
        ("1,5|2|NaN", [1.5, 2.0, None]),
        ("00501|10001", ["00501", "10001"]),
        ("+81312345678|+81312345679", ["+81312345678", "+81312345679"]),
        ("12|n/a", ["12", "n/a"]),
        ("NA|JP", ["NA", "JP"]),
        ("TRUE||false", [True, None, False]),
        ("2024-01-31|31/01/2024|31.01.2024", ["2024-01-31", "31/01/2024", "31.01.2024"]),
        ("=1+1|'); DROP TABLE t; --", ["=1+1", "'); DROP TABLE t; --"]),
        ("|", [None, None]),
    ],
)
def test_payload_types(tmp_path, cells, values):
    path = write(tmp_path / "a.tsv", "x\tp\n" + "".join(f"1\t{c}\n" for c in cells.split("|")))
    payloads = contents(path, vector_columns=["x"])[2]
    assert repr([payload["p"] for payload in payloads]) == repr(values)


def test_codes_are_not_measurements(tmp_path):
    path = write(tmp_path / "a.csv", "zip,x\n00501,1\n10001,2\n")
    assert contents(path) == (None, [[1], [2]], [{"zip": "00501"}, {"zip": "10001"}])


def test_a_stray_leading_zero_changes_no_role(tmp_path):
    path = write(tmp_path / "a.csv", "x,y\n" + "1,2\n" * 100 + "1,05\n")
    assert contents(path)[1][-1] == [1, 5]


def test_two_columns_of_vectors_need_a_choice(tmp_path):
    path = write(tmp_path / "a.csv", "a;b\n[1, 2];[3, 4]\n")
    assert "--vector-column" in refusal(path)
    assert contents(path, vector_column="b")[1] == [[3, 4]]
