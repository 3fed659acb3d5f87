"""The tutorial's commands, as they are written but for fewer and shorter runs."""

import re
from pathlib import Path

import pytest
from helpers import HUCC, ROOT, run

SMALLER = {
    "max_steps=20000": "max_steps=1500",
    "samples=12": "samples=6",  # of which the first four are random
    "confirm=5": "confirm=2",
    "range(100,105)": "range(100,102)",
}


@pytest.mark.timeout(1200)
def test_the_tutorial_leads_to_a_table_and_figures(slurm, tmp_path):
    def code(language):
        manual = (ROOT / "docs" / "tutorial.md").read_text()
        return "".join(re.findall(rf"(?s)```{language}\n(.*?)```", manual))

    (tmp_path / "mine.py").write_text(code("python"))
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
    assert "Acrobot" in (tmp_path / "table.tex").read_text()
    assert len(list(tmp_path.glob("figures/*.pdf"))) > 1
