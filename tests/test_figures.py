import runpy

import pytest


@pytest.mark.parametrize(
    ("script", "figures"),
    [
        ("draw", {"bbd", "cluster", "ring"}),
        ("draw_speed", {"speed"}),
        (
            "draw_classification",
            {f"classification-{name}" for name in ("regions", "reject-rate", "reduction")},
        ),
    ],
)
def test_every_figure_can_be_drawn_again(script, figures, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", [script, str(tmp_path)])
    runpy.run_module(f"docs.figures.{script}", run_name="__main__")
    assert {path.stem for path in tmp_path.glob("*.png")} == figures
