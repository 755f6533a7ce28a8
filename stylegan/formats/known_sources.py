"""Telling the source text in a pickle from that of a fork, without holding the text."""

import hashlib

from stylegan.networks import sources

# SHA-256 of every version of the reference's files that pickles embed.
_STOCK = {
    "77eb17876bc7ba87cdc9281caf925daf507ce0937b84d0f32134d4d08e13061e",  # stylegan2-ada-pytorch, augment.py
    "53b4e1ec457171d4e2c1454d48013765ab626141c35cdd383b020950effe11a5",  # stylegan2-ada-pytorch, networks.py
    "43c6b98bc68d5d214dd2e2775a10eb007dee034c005766fbc310005147bfb788",  # stylegan3, augment.py
    "b6f14e8fa2a95de4d38218fef31380c6a70de770f585107e209ff83075c307ef",  # stylegan3, networks_stylegan2.py
    "06082fb3e8929e477f58fb8bc78e7ecb9a9209eb01444272d1d153c85a6a89f7",  # stylegan3, networks_stylegan3.py
}


def is_known(source: str) -> bool:
    ours = source in (sources.STYLEGAN2, sources.STYLEGAN3, sources.AUGMENT)
    return ours or hashlib.sha256(source.replace("\r\n", "\n").encode(errors="replace")).hexdigest() in _STOCK
