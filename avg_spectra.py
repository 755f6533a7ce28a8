"""Compare average spectra. The same as `stylegan spectra`; see `--help`."""

from stylegan_cli.spectra import spectra

if __name__ == "__main__":
    spectra()
