"""A table gives the same items however it was saved, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from annidx.files import text
from tests.cli.reading import contents, read, refusal, write
from tests.stores import needs_posix

CLEAN = """\
name,height,weight,town,member
007,180.5,1260,Kyoto,true
花子,170.25,55,Nara,false
Bob Smith,-150,45.5,,true
"""
IDS = ["007", "花子", "Bob Smith"]
VECTORS = [[180.5, 1260], [170.25, 55], [-150, 45.5]]
PAYLOADS = [
    {"town": "Kyoto", "member": True},
    {"town": "Nara", "member": False},
    {"town": None, "member": True},
]
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";")
DECIMAL_COMMAS = SEMICOLONS.replace(".", ",")


def quoted(table):
    return "".join('"' + line.replace(",", '","') + '"\n' for line in table.splitlines())


FORMS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces after separators": CLEAN.replace(",", ", "),
    "spaces around separators": CLEAN.replace(",", " , "),
    "quoted": quoted(CLEAN),
    "quoted after spaces": quoted(CLEAN).replace(",", ", "),
    "quoted between spaces": quoted(CLEAN).replace(",", " , "),
    "decimal commas": DECIMAL_COMMAS,
    "decimal commas between tabs": DECIMAL_COMMAS.replace(";", "\t"),
    "decimal commas in quotes": quoted(CLEAN).replace(".", ","),
    "thousands commas": CLEAN.replace("1260", '"1,260.0"'),
    "thousands points": DECIMAL_COMMAS.replace("1260", "1.260,0"),
    "thousands spaces": DECIMAL_COMMAS.replace("1260", "1\u00a0260"),
    "exponents": CLEAN.replace("180.5", "1.805E+02"),
    "whole numbers with a point": CLEAN.replace(",55,", ",55.0,"),
    "typographic minus": CLEAN.replace("-", "−"),
    "capital booleans": CLEAN.replace("true", "TRUE").replace("false", "False"),
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark and quotes": "\ufeff" + quoted(CLEAN),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no final newline": CLEAN.rstrip(),
    "empty lines": "\n\n" + CLEAN.replace("\n", "\n\n"),
    "a line of spaces": CLEAN.replace("花", "   \n花"),
    "rows of separators": ",,,,\n" + CLEAN.replace("花", ",,,,\n花") + ",,,,\n,,,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "an empty first column": "," + CLEAN.replace("\n", "\n,"),
    "title": "Survey\n" + CLEAN,
    "padded title": "Survey,,,,\n,,,,\n" + CLEAN,
    "title in the second cell": ",Survey,,,\n" + CLEAN,
    "title with a number": "Survey,2024,,,\n" + CLEAN,
    "title with commas": "Survey of A, B, C, D, E, and F\n" + CLEAN,
    "title as wide as the table": "Survey of A, B, C, D, E\n" + CLEAN,
    "title as wide, ending in a year": "Survey of A, B, 2024, D, E\n" + CLEAN,
    "title in every cell": "Survey,of,A,and,B\n" + CLEAN,
    "title with a comma over semicolons": "Survey, 2024\n" + DECIMAL_COMMAS,
    "title with a semicolon over commas": "Survey; 2024\n" + CLEAN,
    "title with an open quote": '"Survey\n' + CLEAN,
    "comments": "# Exported: 2024-01-31\n# By: me\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "group names": "Who,Size,,Where,\n" + CLEAN,
    "header in capitals": f"{HEADER.upper()}\n{BODY}",
    "header with spaces": f" {HEADER.replace(',', '  , ')}\u00a0\n{BODY}",
    "header as a comment": "# " + CLEAN,
    "totals": CLEAN + "Total,200.75,1360.5,,\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_items(tmp_path, form):
    path = write(tmp_path / "people.csv", FORMS[form])
    assert contents(path, id_column="name") == (IDS, VECTORS, PAYLOADS)


@pytest.mark.parametrize("title", ["", "Survey\n", "Survey,,,,\n\n"])
@pytest.mark.parametrize("body", [BODY, DECIMAL_COMMAS.split("\n", 1)[1]])
def test_without_a_header_no_row_is_lost(tmp_path, title, body):
    ids, vectors, payloads = contents(write(tmp_path / "a.csv", title + body), id_column="1")
    assert (ids, vectors) == (IDS, VECTORS)
    assert payloads[0] == {"column4": "Kyoto", "column5": True}


ODD_NAME = pytest.param("my [1]* (copy)/é'迪\".csv", marks=needs_posix('Windows forbids * and "'))


@pytest.mark.parametrize("name", ["a.CSV", "a.tsv", "a.txt", "a", "a.csv ", "[é'迪].csv", ODD_NAME])
def test_the_name_does_not_matter(tmp_path, name):
    assert contents(write(tmp_path / name, CLEAN), id_column=" NAME") == (IDS, VECTORS, PAYLOADS)


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text(tmp_path, suffix, codec):
    data = codec.compress(CLEAN.encode())
    assert contents(write(tmp_path / f"a.csv.{suffix}", data))[1] == VECTORS
    assert "damaged" in refusal(write(tmp_path / f"cut.csv.{suffix}", data[:-20]))


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("utf-16", "花子"),
        ("utf-16-le", "花子"),
        ("utf-16-be", "Zoë"),
        ("utf-8", "a\0b \x1b[31m é"),
        ("cp932", "東京都渋谷区のラーメン屋、髙橋"),
        ("cp1252", "Zoë"),
        ("cp1252", "café"),
    ],
)
def test_encodings(tmp_path, encoding, name):
    path = write(tmp_path / "a.csv", CLEAN.replace("花子", name), encoding)
    assert contents(path, id_column="name") == (["007", name, "Bob Smith"], VECTORS, PAYLOADS)


@pytest.mark.parametrize(
    ("encoding", "name", "before"),
    [("cp932", "花子", 1), ("cp1252", "Ångström", 300), ("cp1252", "café", 30_000)],
)
def test_an_encoding_with_too_little_evidence_is_asked_for(tmp_path, encoding, name, before):
    path = write(tmp_path / "a.csv", "name,x\n" + "plain,1\n" * before + f"{name},2\n", encoding)
    assert "--encoding" in refusal(path)
    assert list(read(path, encoding=encoding).payloads)[-1] == {"name": name}


def test_utf8_may_come_late(tmp_path):
    path = write(tmp_path / "a.csv", "name,x\n" + "plain,1\n" * 30_000 + "café,2\n")
    assert list(read(path).payloads)[-1] == {"name": "café"}


def test_a_stated_encoding_is_obeyed(tmp_path):
    path = write(tmp_path / "a.csv", "id,x\nПётр,1\n", "cp1251")
    assert contents(path, encoding="cp1251")[0] == ["Пётр"]
    assert "--encoding" in refusal(path, encoding="utf-8")
    assert "'rot13'" in refusal(path, encoding="rot13")


@pytest.mark.parametrize(
    ("table", "vectors"),
    [
        ("1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("0,1,2\n3,4,5\n", [[0, 1, 2], [3, 4, 5]]),
        ("1,2,3\n4.5,5.5,6.5\n", [[1, 2, 3], [4.5, 5.5, 6.5]]),
        ("1,5;2,5\n3,5;4\n", [[1.5, 2.5], [3.5, 4]]),
        ("1.5,2\n", [[1.5, 2]]),
        ("x\n1\n2\n", [[1], [2]]),
        ("1\n2\n", [[1], [2]]),
        ("Survey,\nx,y\n1,2\n", [[1, 2]]),
        ("Survey,\n1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("Survey, spring\nx,y\n1,2\n", [[1, 2]]),
        ("Author,Bob\n\nx,y\n1,2\n", [[1, 2]]),
        ("1.5e0 2\n 3   4 \n", [[1.5, 2], [3, 4]]),
        ("# x y\n1 2\n3 4\n", [[1, 2], [3, 4]]),
        ("x,x\n1,2\n", [[1, 2]]),
        ("x,tags\n1.5,1;2;3\n2.5,4;5;6\n", [[1.5], [2.5]]),
        ("0,1,2\n0.5,1.5,2.0\n", [[0.5, 1.5, 2]]),  # pandas's default names
        (",0,1\n0,5,7\n1,6,9\n", [[5, 7], [6, 9]]),  # and its row numbers
        ("Unnamed: 0,x\n0,5\n1,6\n", [[5], [6]]),
        ("land,2019,2020,2021\nJP,1.5,2.5,3.5\n", [[1.5, 2.5, 3.5]]),
        ("land,2000,2010\nJP,1.5,2.5\n", [[1.5, 2.5]]),
        ("land,1990,2000,2005\nJP,1.5,2.5,3.5\n", [[1.5, 2.5, 3.5]]),
        ("id,1,2\na,0.5,1.5\n", [[0.5, 1.5]]),
        ("0,1\n0.5,2\n", [[0, 1], [0.5, 2]]),
        ("Survey, 2024\nname,x\na,1\nb,2\n", [[1], [2]]),
        ("Author,Bob\nid,x\na,1\n", [[1]]),
        ("phone,note,size\n(555) 555-0100,(2 kids),7\n", [[7]]),
        ("note,size\n[1] see below,7\n", [[7]]),
        ("id;vector\na;0,5 1,5\nb;2 -3,5\n", [[0.5, 1.5], [2, -3.5]]),
        ("id\tvector\na\t[0,5; 1,5]\nb\t[2,3]\n", [[0.5, 1.5], [2, 3]]),
        ("x y\n1,5 2,5\n3,5 -4,25\n", [[1.5, 2.5], [3.5, -4.25]]),
        (",0,1\n0,1,2\n1,6,9\n", [[1, 2], [6, 9]]),
        (",5\na,7\n", [[5], [7]]),
        ("400,402,404,406,408\n.1,.2,.3,.4,.5\n", [[0.1, 0.2, 0.3, 0.4, 0.5]]),
        ("400.5,401,401.5,402,402.5\n.1,.3,.2,.4,.5\n", [[0.1, 0.3, 0.2, 0.4, 0.5]]),
        ("4000,5;3990,5;3980,5;3970,5;3960,5\n1;3;2;4;5\n", [[1, 3, 2, 4, 5]]),
        (",412.5,443.1,490.7\na,.1,.2,.3\n", [[0.1, 0.2, 0.3]]),
        ("id,412.5,443.1,490.7\na,.1,.2,.3\n", [[0.1, 0.2, 0.3]]),
        ("1.5,2.5,3.5\n9,5,7\n", [[1.5, 2.5, 3.5], [9, 5, 7]]),
        (
            ".1,.2,.3,.4,.5\n.2,.3,.4,.5,.6\n",
            [[0.1, 0.2, 0.3, 0.4, 0.5], [0.2, 0.3, 0.4, 0.5, 0.6]],
        ),
        ('v,size\n"[np.float32(0.1), np.float32(-2e-05)]",7\n', [[0.1, -2e-05]]),
        ('a,"(np.int64(1), np.float64(2.5))"\nb,"[np.uint8(3), 4]"\n', [[1, 2.5], [3, 4]]),
        ('v\n"array([ 0.5,\n  -1. ], dtype=float32)"\n', [[0.5, -1]]),
        ("v;n\ntensor([0.5, 1.0], device='cuda:0');7\n", [[0.5, 1]]),
        ('v,old\n"[1, 2]","[np.float32(3.0)]"\n', [[1, 2]]),
        ("v\n[ 0.5 -1.   2. ]\n[1 2 3]\n", [[0.5, -1, 2], [1, 2, 3]]),
        ("[1, 2, 3]\n[4, 5, 6]\n", [[1, 2, 3], [4, 5, 6]]),
        ("x;y\n1,234;5,5\n", [[1.234, 5.5]]),
        ("x;y\n1.234;5\n", [[1.234, 5]]),
        ('x,y\n"1,234",1\n"1,234,567",2\n', [[1234, 1], [1234567, 2]]),
        ("x;y\n1.234;1.234,5\n", [[1234, 1234.5]]),
        ("name,x\nA,1\nB,2\nTotal,7\n", [[1], [2], [7]]),  # Not the sum, so a firm's name.
        ('v,size\n"[1, 2.5]",7\n[3 4],8\n', [[1, 2.5], [3, 4]]),
        ('name,place\na,"35.5, 139.5"\n', [[35.5, 139.5]]),
        ("phone,size\n555 0100,7\n", [[7]]),
        ("vector,size\nmosquito,7\n", [[7]]),
        ("embedding,size\n1 2.5,7\n3 4,8\n", [[1, 2.5], [3, 4]]),
    ],
)
def test_small_and_odd_tables(tmp_path, table, vectors):
    assert contents(write(tmp_path / "a.csv", table))[1] == vectors


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("", ["empty"]),
        (" \n,,\n", ["empty"]),
        ("x,y\n", ["no rows"]),
        ("a,b\nc,d\n", ["none of its columns"]),
        ('x,y\n1,2\n"1,234",3\n', ["line 3", "'x'", "'1,234' is ambiguous", "--decimal"]),
        ('x,y\n"1,234",2.5\n', ["ambiguous"]),
        ("x;y\n1.234;5,5\n", ["'1.234' is ambiguous"]),
        ("0,1,2\n7,5,9\n", ["line 1", "--header or --no-header"]),
        ("0,1\n0.5,0.25\n0.1,0.7\n", ["line 1", "--header or --no-header"]),
        ("412.5,443.1,490.7\n.1,.2,.3\n", ["line 1", "412.5 to 490.7", "--header or --no-header"]),
        ("name,1.1,2,3,5,6,7,8,9.5\na,5,1,9,3,4,2,8,7\n", ["line 1", "--header or --no-header"]),
        ("a,[1,2,3]\nb,[4,5,6]\n", ["line 1", "needs quotes"]),
        ("v\n[0.1 0.2 ... 0.9]\n", ["line 2", "lost in printing"]),
        ('v\n"[np.float32(1.0), np.float32(nan)]"\n', ["line 2", "'nan' is not a finite"]),
        ('v\n"(4,[0,2],[1.0,3.0])"\n', ["line 2", "sparse vector", "Parquet"]),
        ("height\n180,5\n170,25\n", ["decimal commas", "--delimiter"]),
        ("Author,Bob\nx,y\n1,2\n3,4\n", ["line 2", "--skip-rows 1"]),
        ("name,x\na,oops\nb,2\nc,3\n", ["line 2", "'x'", "'oops'"]),
        ("a,oops,1\nb,2,2\nc,3,3\n", ["line 1", "'column2'"]),
        ("x,2020\n1,2\n3,4\n", ["line 1", "--header"]),
        ("a,,1\nb,2,2\nc,3,3\n", ["line 1", "empty"]),
        ("x,y\ncm,kg\n1,2\n3,4\n", ["line 2", "'cm'", "--ignore-lines 2"]),
        ("x,y\n1,2\n3,4,5\n6,7\n", ["line 3 has 3 cells"]),
        ("x,y\n1,5,2,5\n3,5,4,5\n", ["line 2"]),
        ("x,y\n1,2\n3\n6,7\n", ["line 3", "'y'", "empty"]),
        ('x,note\n1,"open\n2,b\n3,c\n', ["line 2", "quote"]),
        ('x,note\n1,"open\n2,"b"\n3,c\n', ["line 2", "quote"]),
        ("```csv\nx,y\n1,2\n3,4\n```\n", ["line 5", "'```'"]),
        ("id,x\na,1\n,2\n", ["line 3", "'id'", "empty"]),
        ('v\n"[1, 2]"\n"[1, 2]"\n"[1]"\n', ["line 4", "1 number", "2"]),
        ('v\n"[1, 2]"\n"[1, x]"\n', ["line 3", "'x'"]),
    ],
)
def test_what_cannot_be_read_names_its_cause(tmp_path, table, words):
    message = refusal(write(tmp_path / "a.csv", table))
    assert all(word in message for word in ["a.csv", *words]), message


@pytest.mark.parametrize(
    "cell",
    ["n/a", "NaN", "inf", "1e999", "#DIV/0!", "ca. 5", "(150)", "150-", "１８０", "0x10", ""],
)
def test_a_bad_cell_is_named_by_its_line_in_the_file(tmp_path, cell):
    table = f'Title\n\nnote,x\n"two\nlines",1\n\nb,2\nc,{cell}\n'
    assert "line 8, column 'x'" in refusal(write(tmp_path / "a.csv", table))


def test_options_settle_what_is_ambiguous(tmp_path):
    path = write(tmp_path / "a.csv", "x;y\n1,234;2.500\n")
    assert contents(path, decimal="comma")[1] == [[1.234, 2500]]
    assert contents(path, decimal=".")[1] == [[1234, 2.5]]
    path = write(tmp_path / "b.csv", "0,1,2\n7,5,9\n")
    assert contents(path, header=True)[1] == [[7, 5, 9]]
    assert contents(path, header=False)[1] == [[0, 1, 2], [7, 5, 9]]
    path = write(tmp_path / "c.csv", "1:1\nx:y\ncm:kg\n1:2\n3:4\n5:6:7\n")
    options = {"delimiter": ":", "skip_rows": 1, "ignore_lines": "3,6"}
    assert contents(path, **options)[1] == [[1, 2], [3, 4]]


def test_a_delimiter_settles_one_column_or_two(tmp_path):
    path = write(tmp_path / "a.csv", "height\n180,5\n170,25\n")
    assert contents(path, delimiter=";")[1] == [[180.5], [170.25]]
    assert contents(path, delimiter=",")[1] == [[180, 5], [170, 25]]


def test_the_header_that_numpy_writes_names_the_right_columns(tmp_path):
    path = write(tmp_path / "a.txt", "# x y\n1.0e+00 2.0e+00\n3.0e+00 4.0e+00\n")
    assert contents(path, vector_columns=["x"]) == (None, [[1], [3]], [{"y": 2}, {"y": 4}])


def test_naming_the_id_column_shows_a_row_to_be_the_header(tmp_path):
    path = write(tmp_path / "a.csv", "Shop,7,12\nA,5,9\n")
    assert contents(path, id_column="shop") == (["A"], [[5, 9]], None)
    path = write(tmp_path / "b.csv", "Survey;2024\nShop;x\nA;5\nB;9\n")
    assert contents(path, id_column="shop") == (["A", "B"], [[5], [9]], None)


def test_types_go_by_the_whole_file(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 100)
    table = "id;x;p\n" + "".join(f"{n};1.234;1\n" for n in range(99)) + "007;1.234,5;one\n"
    ids, vectors, payloads = contents(write(tmp_path / "a.csv", table), vector_columns=["x"])
    assert (ids[0], vectors[0], payloads[0]) == ("0", [1234], {"p": "1"})


def test_roles_go_by_the_whole_file(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 100)
    late_numbers = "x,y\n" + "1,none\n" * 200 + "1,2\n" * 201
    assert "line 2, column 'y'" in refusal(write(tmp_path / "a.csv", late_numbers))
    half_numbers = "x,y\n" + "1,2\n" * 200 + "1,none\n" * 200
    _, vectors, payloads = contents(write(tmp_path / "b.csv", half_numbers))
    assert (vectors[0], payloads[0]) == ([1], {"y": "2"})


def test_quotes_in_tsv_may_be_plain_text(tmp_path):
    table = 'x\tnote\n1\t"Heroes" by Bowie\n2\t"open\n3\t5" nail\n4\t"a\tb"\n'
    notes = [payload["note"] for payload in contents(write(tmp_path / "a.tsv", table))[2]]
    assert notes[0] == '"Heroes" by Bowie'
    assert notes[1:] == ['"open', '5" nail', "a\tb"]


def test_a_backslash_may_stand_before_a_quote(tmp_path):
    table = "x,note\n" + r"""1,"say \"hi\", a\\b" """.strip() + "\n" + r'2,"C:\dir\"' + "\n"
    notes = [payload["note"] for payload in contents(write(tmp_path / "a.csv", table))[2]]
    assert notes == ['say "hi", a\\b', "C:\\dir\\"]


cells = st.text(" ,;\t\n\"'a1é\\\0\x1b", max_size=6).map(lambda cell: f"<{cell}>")


@given(st.lists(cells, min_size=1, max_size=12), st.sampled_from(",;\t"), st.integers(1, 60))
def test_any_text_survives_any_block_size(tmp_path_factory, notes, delimiter, block):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([("x", "note"), *enumerate(notes)])
    path = write(tmp_path_factory.mktemp("any") / "a.csv", file.getvalue())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK", block)
        _, vectors, payloads = contents(path, encoding="utf-8")
    assert vectors == [[row] for row in range(len(notes))]
    assert payloads == [{"note": note} for note in notes]


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE", 1000)
    assert "limit of 1,000" in refusal(write(tmp_path / "a.csv", "1," * 600))


@pytest.mark.parametrize("damage", [b"\xe9", b"\xe8\x8a", b"\xed\xa0\x80"])
def test_bytes_that_are_not_utf8_are_refused_however_late(tmp_path, monkeypatch, damage):
    monkeypatch.setattr(text, "BLOCK", 100)
    content = ("x,note\n" + "1.5,花子\n" * 500).encode() + b"2.5," + damage + b"\n"
    assert "not utf-8 text" in refusal(write(tmp_path / "a.csv", content), encoding="utf-8")
