"""Train a generator. The same as `stylegan train`; see `--help`."""

from stylegan_cli.train import train

if __name__ == "__main__":
    train()
