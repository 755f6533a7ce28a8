"""Recognises the source code that pickles embed by its hash, to tell official releases from forks."""

import hashlib

from stylegan.networks import sources

_SHA256 = {
    # Every version of the reference's files that pickles embed.
    "77eb17876bc7ba87cdc9281caf925daf507ce0937b84d0f32134d4d08e13061e",  # stylegan2-ada-pytorch, augment.py
    "53b4e1ec457171d4e2c1454d48013765ab626141c35cdd383b020950effe11a5",  # stylegan2-ada-pytorch, networks.py
    "43c6b98bc68d5d214dd2e2775a10eb007dee034c005766fbc310005147bfb788",  # stylegan3, augment.py
    "b6f14e8fa2a95de4d38218fef31380c6a70de770f585107e209ff83075c307ef",  # stylegan3, networks_stylegan2.py
    "06082fb3e8929e477f58fb8bc78e7ecb9a9209eb01444272d1d153c85a6a89f7",  # stylegan3, networks_stylegan3.py
    # The same five without the licence header, as NVIDIA's published models have them.
    "461da7909f9bdedff6e4e38d637e8517c8750b5eefd70ccbdfb35a7a945f99a3",
    "d0cdf456830aa98da270716b6365fb3aa5a27a5967a1ecc718faab5fe260bdab",
    "c1a9fd15aace65e8198317e2b1a29d46d9ca27d210ad2054a1a8039331cc3fec",
    "888f5aeed66f70b99672426ea15c2ef02f85467d48fe5addc1c6070df6b76a38",
    "5ba90dc6a92fd72d70ad395cdc8f5d29a6d8a07388a97374b0e7970bcb525332",
    # The source in our earlier snapshots. Later ones include their own hash, which `sources.is_ours` checks.
    "527d62fd7064af4a4b0bf500a681f64e300affb0cf5f3eb61f24d4d923724b44",  # Ours for StyleGAN2
    "e6509ef415c75c1494c93477301bd15eda2b91a16aadc564158fe2503817d8f9",  # Ours for StyleGAN3
    "7d84d2f475369e86db31ca3a5550ebaa1c192145ffef38127e2c27ddba34946b",  # Ours for the augmentation
}


def is_known(source: str) -> bool:
    """Whether `source` is the unmodified text from a release of NVIDIA's code or of this package."""
    text = source.replace("\r\n", "\n")
    return sources.is_ours(text) or hashlib.sha256(text.encode(errors="replace")).hexdigest() in _SHA256
