"""Writes small Hydra apps into a project, and reads what their runs returned."""

import pickle
import textwrap
from pathlib import Path

APP = """\
import argparse, enum, multiprocessing, os, signal, subprocess, sys, time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
import hydra
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf
from hucc_launch import log_metrics, should_stop
{before}

@hydra.main(None, "c", version_base="1.3")
def main(cfg):
{body}

if __name__ == "__main__":
    main()
"""


def write_app(project, body, config="{'x': 0}", before=""):
    before += f"\nConfigStore.instance().store('c', {config})"
    project.write("app.py", APP.format(before=before, body=textwrap.indent(body, "    ")))


def results(project):
    return [
        pickle.loads(Path(each, "result.pickle").read_bytes()) for each in project.column("dir")
    ]


def logs(project):
    return [Path(each, "output.log").read_text() for each in project.column("dir")]
