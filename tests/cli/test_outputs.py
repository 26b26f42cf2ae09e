"""What is written comes back whole and stays private, and no option is passed over."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest

import annidx
from annidx.cli.commands.common import refuse_taken

IDS = ["@bob", "-x7", "'@bob", "''=1", "'tis", " a ", "", "-5", "\t1", "a\nb", "'"]
posix = pytest.mark.skipif(os.name != "posix", reason="Windows has no such modes")


@pytest.fixture
def towns(run):
    old = os.umask(0o022)
    run("build towns.csv towns --id-column name --metric haversine --degrees --kind flat")
    yield Path("towns")
    os.umask(old)


def mode(name):
    return stat.S_IMODE(Path(name).stat().st_mode)


def test_any_id_comes_back_from_csv(run, fail):
    annidx.build(np.arange(len(IDS))[:, None], path="a", ids=IDS).close()
    run("export a a.csv")
    assert "'@bob" in Path("a.csv").read_text()
    assert f"now holds {len(IDS)}." in run("add a.csv a --upsert").err
    run("build a.csv b")
    assert annidx.open("b").get(IDS).vectors.ravel().tolist() == list(range(len(IDS)))
    run("search a --vector 0 -k 2 -o near.csv")
    run("delete a --ids-file near.csv")
    assert annidx.open("a").get(IDS, missing="skip").ids.tolist() == IDS[2:]
    annidx.build([[1]], path="c", ids=["a\rb"]).close()
    assert "carriage return" in fail("export c c.csv")


def test_a_parquet_export_brings_back_the_settings(run):
    settings = {"metric": "cosine", "kind": "bbd", "options": {"leaf_size": 8}, "dtype": "float16"}
    settings |= {"text_fields": ["t"], "language": "english", "metadata": {"model": "m", "v": [1]}}
    old = annidx.build([[1, 2], [3, 1]], path="old", payloads=[{"t": "foxes"}, None], **settings)
    run("export old a.parquet")
    run("build a.parquet new")
    new = annidx.open("new")
    assert {key: (new.info() | {"metadata": new.metadata})[key] for key in settings} == settings
    assert new.search_text("fox").ids.tolist() == old.search_text("fox").ids.tolist() == [0]
    run("build a.parquet other --metric l1 --kind flat")
    assert (annidx.open("other").metric, annidx.open("other").kind) == ("l1", "flat")
    flags = run("export old a.jsonl").err.split("pass ")[1].strip(".\n")
    assert flags == "--metric cosine --dtype float16 --text-fields t --language english"
    assert "only a Parquet export records it" in run("build a.jsonl plain").err


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.jsonl"])
def test_an_export_of_places_is_not_converted_twice(run, towns, name):
    run(f"export towns {name}")
    found = run(f"search towns {name} -k 1 --json").json_lines
    assert all(one["ids"] == [one["query"]] and one["distances"] == [0] for one in found)


@posix
@pytest.mark.parametrize("old", [0o600, 0o640, 0o664])
def test_overwriting_keeps_the_mode(run, towns, old):
    for line in "export towns a.csv --overwrite", "search towns --id Kyoto -o a.csv":
        Path("a.csv").touch()
        Path("a.csv").chmod(old)
        run(line)
        assert mode("a.csv") == old


@posix
@pytest.mark.parametrize(
    ("folder", "files", "expected"),
    [(0o755, 0o644, 0o644), (0o700, 0o644, 0o600), (0o755, 0o600, 0o600), (0o750, 0o644, 0o640)],
)
def test_outputs_are_no_more_readable_than_the_index(run, towns, folder, files, expected):
    run("train parts.csv model")
    for index in towns, Path("model"):
        index.chmod(folder)
        for file in index.iterdir():
            file.chmod(files)
    Path("d.csv").touch()
    run("export towns a.parquet")
    run("search towns --id Kyoto -o b.npz")
    run("predict model --vector 1,2 -o c.json")
    run("pairs towns --radius 0.01 -o d.csv")
    assert list(map(mode, ["a.parquet", "b.npz", "c.json", "d.csv"])) == [expected] * 4


def test_an_npz_has_only_its_arrays_under_numpy_2_0(run, towns, monkeypatch):
    savez = np.savez

    def without_allow_pickle(file, **arrays):
        savez(file, **{f"{name}_": values for name, values in arrays.items()})

    monkeypatch.setattr(np, "savez", without_allow_pickle)
    run("search towns --id Kyoto -o near.npz")
    assert sorted(np.load("near.npz")) == ["distances_", "eps_", "ids_", "queries_"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("build towns.csv b --id-column name --no-id-column", "not both"),
        ("build towns.csv b --options ''", "takes a JSON object"),
        ("build towns.csv b --columns lat,lon --ignore-columns lon", "also asked for"),
        ("build towns.csv b --language english", "language"),
        ("build a.txt b --orient index", "--orient"),
        ("build a.jsonl b --orient index", "--orient"),
        ("add towns.csv towns --ignore-columns lat", "another part"),
        ("search towns --id Kyoto --degrees", "--degrees"),
        ("search towns --vector 1,2 --sheet 1", "--sheet"),
        ("search towns --id Kyoto --json --format csv", "not both"),
        ("search towns --id Kyoto --fields country -o a.npz", "no payloads"),
        ("delete towns Kyoto --encoding utf-8", "--ids-file"),
        ("delete towns --ids-file towns.csv --degrees", "--degrees"),
        ("""delete towns --where '{"country": "KR", "country": "JP"}'""", "twice"),
        ("update towns Kyoto --set {} --id-column name", "--file"),
        ("calibrate towns --remove --dataset test", "--dataset"),
        ("index-text towns --remove --language english", "not both"),
        ("diagnose towns --columns lat", "--vector-columns"),
        ("export towns --overwrite", "--overwrite"),
    ],
)
def test_an_option_without_effect_is_refused(fail, towns, line, words):
    Path("a.txt").write_text("x,y\n1,2\n")
    Path("a.jsonl").write_text("[1, 2]\n[3, 4]\n")
    assert words in fail(line)


def test_a_second_filter_is_refused(run, towns):
    line = """delete towns --where '{"country": "KR"}' --where '{"country": "JP"}'"""
    assert "only once" in run(line, status=2).err


@pytest.mark.parametrize("command", ["delete towns", """update towns --set '{"seen": 1}'"""])
@pytest.mark.parametrize(
    ("where", "words"),
    [
        ('{"country": "JP", "verison": {"$ne": 2}}', "'verison'"),
        ('{"country": {"$nin": []}}', "no condition"),
    ],
)
def test_a_change_by_a_mistaken_filter_is_refused(run, towns, command, where, words):
    before = run("export towns").out
    [message] = run(f"{command} --where '{where}'", status=1).err.splitlines()
    assert words in message
    assert run("export towns").out == before
    on_purpose = '{"country": "KR", "verison": {"$exists": false}}'
    [message] = run(f"{command} --where '{on_purpose}'").err.splitlines()
    assert "2 items" in message


@pytest.mark.parametrize(
    "line",
    [
        """search towns towns.csv --where '{"txet": 1}'""",
        """export towns --where '{"txet": 1}'""",
        "search towns --id Kyoto --group-by txet",
        "index-text towns txet",
        "build towns.csv b --text-fields txet",
    ],
)
def test_an_unknown_field_is_warned_of_once(run, towns, line):
    warned = [message for message in run(line).err.splitlines() if "arning" in message]
    assert len(warned) == 1
    assert warned[0].startswith("annidx: warning: ")


def test_one_short_answer_shortens_no_other(run):
    annidx.build([[0], [1], [2]], path="a").close()
    Path("q.jsonl").write_text('{"v": [0], "seen": [0, 1]}\n{"v": [0], "seen": []}')
    run("search a q.jsonl --exclude-column seen -k 3 -o a.npz")
    with np.load("a.npz") as found:
        assert (found["ids"].tolist(), found["offsets"].tolist()) == ([2, 0, 1, 2], [0, 1, 4])


def test_index_text_keeps_the_language_unless_told(run):
    run("build towns.csv a --text-fields country --language english")
    for options, language in ("", "english"), ("--language none", None):
        run(f"index-text a name {options}")
        assert annidx.open("a").info()["language"] == language


def test_a_fresh_volume_is_left_for_the_library_to_judge(tmp_path):
    (tmp_path / "lost+found").mkdir()
    refuse_taken(tmp_path, overwrite=False)
    annidx.build([[1]], path=tmp_path / "a").close()
    with pytest.raises(annidx.IndexExistsError):
        refuse_taken(tmp_path / "a", overwrite=False)
