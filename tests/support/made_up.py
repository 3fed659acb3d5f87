"""Run folders with known numbers in them."""

import json

from hucc_launch.folders.run_folder import RunFolder


def add_run(sweep, name, config, points, state="done", error=None, maximize=True):
    run = RunFolder(sweep / name)
    run.path.mkdir(parents=True)
    run.write_config(config, durable=False)
    add_points(run.path, points)
    objective = {"metric": "eval/return", "maximize": maximize}
    overrides = [f"{key}={value}" for key, value in config.items()]
    run.update(
        False, state=state, error=error, attempts=1, objective=objective, overrides=overrides
    )
    return run.path


def add_points(run_dir, points):
    with (run_dir / "metrics.jsonl").open("a") as file:
        for step, value in points:
            print(json.dumps({"step": step, "time": step / 10, "eval/return": value}), file=file)
