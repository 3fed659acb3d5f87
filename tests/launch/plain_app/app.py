"""A Hydra app with no torch in it. It counts, and keeps its count over interruptions."""

import time
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from parts import begin

from hucc_launch import log_metrics, should_stop


@hydra.main(".", "config", version_base="1.3")
def main(cfg):
    saved = Path(HydraConfig.get().runtime.output_dir) / "count.txt"
    step = int(saved.read_text()) if saved.exists() else 0
    result = begin(cfg, saved.parent)
    while (step < cfg.steps or Path("hold").exists()) and not (cfg.polls and should_stop()):
        step += 1
        log_metrics(step, {"score": result})
        time.sleep(0.05)
    saved.write_text(str(step))
    return result


if __name__ == "__main__":
    main()
