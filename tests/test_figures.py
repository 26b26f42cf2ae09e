import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_every_figure_of_a_tree_can_be_drawn_again(tmp_path):
    subprocess.run([sys.executable, "-m", "docs.figures.draw", tmp_path], cwd=ROOT, check=True)
    assert {path.stem for path in tmp_path.glob("*.png")} == {"bbd", "cluster", "ring"}
