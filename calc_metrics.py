"""Score a trained network. The same as `stylegan metrics`; see `--help`."""

from stylegan_cli.metrics import metrics

if __name__ == "__main__":
    metrics()
