"""Explore models in a browser. The same as `stylegan explore`; see `--help`."""

from stylegan_cli.explore import explore

if __name__ == "__main__":
    explore()
