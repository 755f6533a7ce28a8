"""Mix the styles of seeds. The same as `stylegan mix`; see `--help`."""

from stylegan_cli.mix import mix

if __name__ == "__main__":
    mix()
