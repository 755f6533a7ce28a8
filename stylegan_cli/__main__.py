"""`python -m stylegan_cli`, which equals `stylegan`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # `-m` puts the working directory first, where a user's training.py or metrics.py would hide our packages.
    if sys.path[0] == str(Path.cwd()) and Path.cwd() != Path(__file__).parents[1]:
        del sys.path[0]

    from stylegan_cli.main import main

    main(prog_name="stylegan")
