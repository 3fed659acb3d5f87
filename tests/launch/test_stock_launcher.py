import pytest
from helpers import HUCC, record, run

STOCK = ["hydra/launcher=submitit_slurm", "hydra.launcher.gres=gpu:1", "max_steps=2000"]


@pytest.mark.slow
def test_a_sweep_that_asks_for_gpus_finishes_through_the_stock_launcher(tmp_path, slurm):
    sweep = ["seed=0,1", "agent.n_step=1,3", f"hydra.sweep.dir={tmp_path}"]
    run(HUCC, "train", "-m", *STOCK, *sweep, env=slurm, cwd=tmp_path)
    for index in range(4):
        assert record(tmp_path / str(index))["state"] == "done"
        assert "This job was given GPUs" in (tmp_path / str(index) / "train.log").read_text()


@pytest.mark.slow
def test_a_job_that_was_given_gpus_fails_without_cuda(tmp_path, slurm):
    sweep = ["device=cuda", f"hydra.sweep.dir={tmp_path}"]
    done = run(HUCC, "train", "-m", *STOCK, *sweep, env=slurm, cwd=tmp_path, check=False)
    assert done.returncode == 1
    assert "though this job was given GPUs" in done.stderr
    assert record(tmp_path / "0")["state"] == "failed"
