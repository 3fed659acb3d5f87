"""The tutorial's commands, as they are written but for fewer and shorter runs."""

import re
from pathlib import Path

import pytest
from helpers import HUCC, ROOT, needs_latex, run

SMALLER = {
    "max_steps=20000": "max_steps=1500",
    "seed=0,1": "seed=0",
    "samples=8": "samples=5",  # of which the first four are random
    "confirm=3": "confirm=2",
    "range(100,112)": "range(100,104)",
}


@needs_latex
@pytest.mark.timeout(1200)
def test_the_tutorial_leads_to_a_page_with_a_table_and_a_figure(slurm, tmp_path):
    def code(language):
        manual = (ROOT / "docs" / "tutorial.md").read_text()
        return "".join(re.findall(rf"(?s)```{language}\n(.*?)```", manual))

    for name, language in {"mine.py": "python", "scale.csv": "csv", "paper.tex": "latex"}.items():
        (tmp_path / name).write_text(code(language))
    # Or each of its runs would be a job that imports torch.
    (profile := tmp_path / "profile.yaml").write_text("workers: 1\nruns_per_job: 2")
    env = slurm | {"PATH": f"{Path(HUCC).parent}:{slurm['PATH']}", "HUCC_PROFILE": str(profile)}
    script = code("sh")
    for written, smaller in SMALLER.items():
        assert written in script
        script = script.replace(written, smaller)
    printed = run("bash", "-ec", f"exec 2>&1\n{script}", cwd=tmp_path, env=env).stdout
    assert "captured" in printed
    assert "Over 3 tasks" in printed
    assert "Overfull" not in printed
    page = run("pdftotext", tmp_path / "paper.pdf", "-").stdout
    for words in ("DQN", "Expectile", "Acrobot-v1"):
        assert page.count(words) >= 2  # in the figure and in the table
