"""Make a looping video. The same as `stylegan video`; see `--help`."""

from stylegan_cli.video import video

if __name__ == "__main__":
    video()
