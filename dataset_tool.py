"""Write a prepared dataset. The same as `stylegan dataset`; see `--help`."""

from stylegan_cli.dataset import dataset

if __name__ == "__main__":
    dataset()
