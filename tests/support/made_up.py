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
    fields = {"state": state, "error": error, "objective": objective, "overrides": overrides}
    edit_record(run.path, attempts=1, **fields)
    return run.path


def edit_record(run_dir, **fields):
    """Changes run.json as text, so that any state and any release's keys can be made up."""
    file = run_dir / "run.json"
    earlier = json.loads(file.read_text()) if file.exists() else {"format": 1}
    file.write_text(json.dumps(earlier | fields))


def add_points(run_dir, points):
    with (run_dir / "metrics.jsonl").open("a") as file:
        for step, value in points:
            print(json.dumps({"step": step, "time": step / 10, "eval/return": value}), file=file)
