"""The two wavelet filters that augmentation uses: the decomposition low-pass filters of Daubechies' symlets."""

import numpy as np

# fmt: off
wavelets = {
    "sym2": [-0.12940952255092145, 0.22414386804185735, 0.836516303737469, 0.48296291314469025],
    "sym6": [
        0.015404109327027373, 0.0034907120842174702, -0.11799011114819057, -0.048311742585633,
        0.4910559419267466, 0.787641141030194, 0.3379294217276218, -0.07263752278646252,
        -0.021060292512300564, 0.04472490177066578, 0.0017677118642428036, -0.007800708325034148,
    ],
}
# fmt: on


def octave_filters(count: int = 4) -> np.ndarray:
    """Zero-phase band-passes [count, taps] that sum to the identity, from the lowest band up.

    They are the differences between successive low-passes of an undecimated wavelet transform.
    """
    half_band = np.correlate(wavelets["sym2"], wavelets["sym2"], "full") / 2
    lowpasses = [np.ones(1)]
    for level in range(count - 1):
        dilated = np.zeros((len(half_band) - 1) * 2**level + 1)
        dilated[:: 2**level] = half_band
        lowpasses.append(np.convolve(lowpasses[-1], dilated))
    centred = [np.pad(taps, (len(lowpasses[-1]) - len(taps)) // 2) for taps in reversed(lowpasses)]
    return np.diff(centred, axis=0, prepend=0)
