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


def test_facets_orders_a_limit_on_distance_and_diversity(run, notes):
    assert run("facets notes Page --limit 1 --json").json == {"value": "one", "count": 2}
    assert run("""facets notes page --where '{"page": "two"}'""").out.split()[2:] == ["two", "1"]
    listed = run("page notes --order-by -Page --after c --json").json_lines
    assert [item["id"] for item in listed] == ["d", "a", "b"]
    assert run("search notes --vector 0,0 -k 2 --diversity 0.9 --json").json["ids"] == ["a", "d"]
    run("search notes notes.csv --max-distance 1 -o near.npz")
    assert np.load("near.npz")["offsets"].tolist() == [0, 2, 5, 7, 8]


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


def test_matches_fusions_and_statistics(run, fail, notes):
    def found(options):
        return run(f"search notes {options} --json").json

    assert found("--text 'cable error' --match all")["ids"] == ["c"]
    assert found("--text 'cable error' --match phrase")["ids"] == []
    fused = found("--vector 9,0 --text toner -k 2")
    assert (fused["scores"][0], fused["distances"], fused["text_scores"][1]) == (1, [0, 7], 0)
    assert found("--vector 9,0 --text toner --fusion rank")["scores"][0] == pytest.approx(1 / 61)
    run("search notes --vector 9,0 --text toner -k 2 -o found.npz")
    assert np.load("found.npz")["distances"].tolist() == [0, 7]
    alone = found("""--text toner --where '{"page": "three"}' --own-statistics""")
    assert alone["scores"] == pytest.approx([np.log(4 / 3) / 2.2])
    assert "takes no --fusion" in fail("search notes --text a --fusion rank")
    assert "takes no --match" in fail("search notes --vector 0,0 --match all")
    assert "needs --text and --where" in fail("search notes --text a --own-statistics")


def test_field_weights_survive_an_export(run, fail, notes):
    run("index-text notes Page=2.5,Body")
    assert "page=2.5" in run("info notes").out
    assert "--text-fields page=2.5,body=1" in run("export notes all.csv").err
    run("export notes all.parquet")
    run("build all.parquet copy")
    run("build notes.csv again --text-fields 'page = 2.5' --text-fields body")
    for name in "notes", "copy", "again":
        assert run(f"info {name} --json").json["text_fields"] == {"page": 2.5, "body": 1}
    assert "must be a number" in fail("index-text notes page=high")
    assert "from 0.001 to 1,000" in fail("index-text notes page=0")
    assert "two different weights" in fail("index-text notes page=2 Page")


def test_terms_and_highlights(run, notes):
    assert run("analyze notes 'Cafés running'").out == "café cafe run\n"
    assert run("analyze notes runs --json").json == {"terms": ["run"]}
    assert run("highlight notes 'Le café' cafe --json").json == {"spans": [[3, 7]]}
    assert run("highlight notes 'Le café' cafe").out.split()[3:] == ["3", "7", "café"]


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


def test_counts_and_chosen_ids_and_fields(run, notes):
    assert run("count notes").out == "4\n"
    assert run("""count notes --where '{"body": {"$prefix": "Err"}}'""").out == "2\n"
    assert "--among and --exclude" in run("""count notes --where '{"id": "a"}'""").err
    for how in ("--vector 9,0", "--text 'error toner' --exclude d", "--vector 2,0 --radius 5"):
        found = run(f"search notes {how} --among c --fields Page --json").json
        assert (found["ids"], found["payloads"]) == (["c"], [{"page": "two"}])
    assert run("page notes --limit 1 --omit-fields body").out.split() == ["id", "page", "a", "one"]


def test_chosen_fields_may_be_dotted(run, notes):
    run("""update notes a --replace --set '{"by": {"name": "A", "mail": "a@"}}'""")
    for choice in "--fields by.name", "--omit-fields by.mail":
        assert run(f"page notes --limit 1 --json {choice}").json["payload"] == {"by": {"name": "A"}}


def test_each_query_of_a_file_may_leave_out_its_own_items(run, fail, notes):
    Path("users.csv").write_text("x,y,seen\n0,0,\"['a', 'b']\"\n0,0,a\n0,0,\n")
    line = "search notes users.csv --exclude-column seen --exclude c -k 1 --json"
    for more in ("", " --text none" * 3):
        assert [found["ids"] for found in run(line + more).json_lines] == [["d"], ["b"], ["a"]]
    Path("users.csv").write_text("x,y,seen\n0,0,[a\n")
    assert "line 2: '[a' is not a list of ids" in fail(line)


def test_a_file_updates_all_its_items_or_none(run, fail, notes):
    Path("new.csv").write_text("id,x,PAGE,stars\nb,7,two,5\nz,7,six,1\n")
    assert "'z'" in fail("update notes --file new.csv")
    assert run("""count notes --where '{"page": "two"}'""").out == "1\n"
    run("update notes --file new.csv --ignore-lines 3")
    assert run("search notes --vector 1,0 -k 1 --json").json["payloads"] == [
        {"body": "Error E1042", "page": "two", "stars": 5}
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
        ("search notes --text a --recall 0.9", "takes no --recall"),
        ("search notes --text a --weight 1", "takes no --weight"),
        ("search notes --vector 0,0 --radius 1 --offset 1", "takes no"),
        ("search notes --vector 0,0 --text a --text b", "a --text for each"),
        ("update notes a z --set {}", "'z'"),
        ("index-text notes", "exactly one"),
    ],
)
def test_refusals(run, notes, line, message):
    assert message in run(line, 1).err
