import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    ("script", "figures"),
    [
        ("draw", {"bbd", "cluster", "ring"}),
        (
            "draw_classification",
            {f"classification-{name}" for name in ("regions", "reject-rate", "reduction")},
        ),
    ],
)
def test_every_figure_can_be_drawn_again(script, figures, tmp_path):
    subprocess.run([sys.executable, "-m", f"docs.figures.{script}", tmp_path], cwd=ROOT, check=True)
    assert {path.stem for path in tmp_path.glob("*.png")} == figures
