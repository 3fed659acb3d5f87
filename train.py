"""The Hydra entry point: `python train.py experiment=cartpole_apex`."""

from hucc.cli.train import main

if __name__ == "__main__":
    main()
