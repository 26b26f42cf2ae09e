"""Text, groups, pages, updates and calibration from the command line."""

from pathlib import Path

import numpy as np
import pytest

NOTES = """\
id,x,y,Body,Page
a,0,0,Paper jams,one
b,1,0,Error E1042,one
c,2,0,Errors in the cable,two
d,9,0,Toner,three
"""


@pytest.fixture
def notes(run):
    Path("notes.csv").write_text(NOTES)
    run("build notes.csv notes --kind flat --text-fields Body --language english")


def test_text_and_hybrid_search(run, notes):
    found = run("search notes --text error --json").json
    assert (list(found), found["ids"]) == (["ids", "scores", "payloads"], ["b", "c"])
    assert run("search notes --text error --offset 1").out.split()[2:7] == [
        "score",
        "body",
        "page",
        "2",
        "c",
    ]
    assert run("search notes --id a --text toner --weight 0.4 --json").json["ids"] == [
        "d",
        "b",
        "c",
    ]
    run("search notes --text error --text jam -o found.npz")
    assert np.load("found.npz")["offsets"].tolist() == [0, 2, 3]
    assert "no item's payload has" in run("index-text notes Page titel").err
    assert run("search notes --text two --json").json["ids"] == ["c"]
    run("index-text notes --remove")
    assert "no text to search" in run("search notes --text two", 1).err


def test_groups_pairs_pages_and_updates(run, notes):
    found = run("search notes --vector 0,0 --group-by Page --exclude c --json").json
    assert found["ids"] == ["a", "d"]
    assert run("pairs notes --radius 1 --format csv").out.split()[1:] == ["a,b,1.0", "b,c,1.0"]
    run("""update notes --where '{"page": "one"}' --set '{"Page": "first"}'""")
    run("""update notes c --set '{"n": 1}' --replace""")
    assert run("page notes --after a --limit 2 --json").json_lines == [
        {"id": "b", "payload": {"body": "Error E1042", "page": "first"}},
        {"id": "c", "payload": {"n": 1}},
    ]


def test_sample_queries_and_another_kind(run, notes):
    np.save("asked.npy", np.random.default_rng(0).random((100, 2)))
    for line, expected in [
        ("build notes.csv notes --overwrite --sample-queries asked.npy", (100, "auto")),
        ("calibrate notes --remove", (0, "auto")),
        ("compact notes --kind flat", (0, "flat")),
        ("calibrate notes asked.npy", (100, "flat")),
    ]:
        run(line)
        info = run("info notes --json").json
        assert (info["sample_queries"], info["requested_kind"]) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("search notes --text a --recall 0.9", "is exact"),
        ("search notes --text a --weight 1", "need both"),
        ("search notes --vector 0,0 --radius 1 --offset 1", "takes no"),
        ("search notes --vector 0,0 --text a --text b", "a --text for each"),
        ("update notes a z --set {}", "'z'"),
        ("index-text notes", "exactly one"),
    ],
)
def test_refusals(run, notes, line, message):
    assert message in run(line, 1).err
