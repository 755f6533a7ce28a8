"""Make images with a trained network. The same as `stylegan generate`; see `--help`."""

from stylegan_cli.generate import generate

if __name__ == "__main__":
    generate()
