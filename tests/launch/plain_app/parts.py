import json
import os
import signal
from pathlib import Path

VERSION = "first"


def begin(cfg, folder):
    """Notes each start, and goes wrong as the file `fault-X` in the working folder says."""
    seen = {name: os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS")}
    with (folder / "starts.jsonl").open("a") as file:
        facts = {"version": VERSION, "text": cfg.text, "pid": os.getpid()}
        print(json.dumps(facts | seen), file=file)
    fault = Path(f"fault-{cfg.x}")
    kind = fault.read_text() if fault.exists() else None
    if kind == "raise":
        raise ValueError(f"x={cfg.x} is\nno good")
    if kind == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if kind == "allocate":
        bytearray(2**60)
    if kind == "grow":
        begin.hoard = b"x" * 400_000_000
    return (cfg.x - 2) ** 2
