"""ResNet-18 and DINOv2 have their real weights here. Inception and VGG-16 have random ones, from a local server."""

import functools
import hashlib
import io
import os
from pathlib import Path
from unittest import mock

import huggingface_hub
import lpips
import numpy as np
import pytest
import torch
import torch_fidelity
import torchvision
from conformance import snapshot
from helpers import Calls, encode, write_files
from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3
from torch_fidelity.feature_extractor_vgg16 import FeatureExtractorVGG16
from torch_fidelity.sample_similarity_lpips import SampleSimilarityLPIPS
from torchvision.transforms.functional import gaussian_blur

import projector
import stylegan
from dnnlib.errors import UserError
from metrics import distances
from metrics.metric_main import calc_metric
from metrics.metric_utils import FeatureStats, get_feature_detector
from stylegan.perception import detectors, weights
from stylegan.tools.projection import Schedule
from stylegan.tools.projection.target import Distance
from training.dataset import ImageFolderDataset

CPU = torch.device("cpu")
FACES = {"class_name": "training.dataset.ImageFolderDataset", "path": "demo"}


def pixels(source, items):
    dataset = ImageFolderDataset(source)
    return torch.from_numpy(np.stack([dataset[index][0] for index in items]))


def saved(tensors, zipped=True):
    torch.save(tensors, buffer := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    return buffer.getvalue()


def publish(name, data, server, monkeypatch, digest=None):
    server.files[name] = data
    published = weights.Published(f"{server.root}/{name}", digest or hashlib.sha256(data).hexdigest()[:8])
    monkeypatch.setitem(weights.PUBLISHED, name, published)


@pytest.fixture(autouse=True)
def _forget_detectors():
    yield
    detectors._load.cache_clear()


class Replay(torch.nn.Module):
    """A generator that hands out given images."""

    z_dim, c_dim, img_resolution, synthesis = 1, 0, 64, None

    def __init__(self, pictures):
        super().__init__()
        self.left = pictures / 127.5 - 1

    def forward(self, z, c):
        taken, self.left = self.left[: len(z)], self.left[len(z) :]
        return taken


class Pictures(torch.utils.data.Dataset):
    def __init__(self, pictures):
        self.pictures = pictures

    def __len__(self):
        return len(self.pictures)

    def __getitem__(self, index):
        return self.pictures[index]


@pytest.mark.slow
def test_fid_kid_and_is_agree_with_torch_fidelity(server, monkeypatch, tmp_path):
    real, generated = pixels("demo", range(20)), pixels("demo", range(60, 80)).flip(1)
    with mock.patch.object(FeatureExtractorInceptionV3, "load_state_dict"):
        network = FeatureExtractorInceptionV3("random", ["2048"], io.BytesIO(saved({})))
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    network.train()(real[:6])  # Or the features would fade to nothing.
    network.fc.weight.mul_(3 / network.eval()(generated[:2])[0].std())
    (tmp_path / "a.pth").write_bytes(data := saved(network.state_dict(), zipped=False))
    publish("inception", data, server, monkeypatch)

    folder = write_files(
        tmp_path / "real", {f"{i:02d}.png": encode(x.permute(1, 2, 0).numpy()) for i, x in enumerate(real)}
    )
    ours = {}
    for name in ("fid50k_full", "kid50k_full", "is50k"):
        result = calc_metric(
            name, G=Replay(generated), dataset_kwargs=FACES | {"path": folder}, num_samples=20, device=CPU
        )
        ours |= result.results
    assert result.detector == f"inception {hashlib.sha256(data).hexdigest()[:8]}"

    covariance = np.cov
    monkeypatch.setattr(np, "cov", lambda rows, **options: covariance(rows, bias=True, **options))
    theirs = torch_fidelity.calculate_metrics(
        input1=Pictures(generated), input2=Pictures(real), cuda=False, fid=True, kid=True, isc=True, kid_subset_size=20,
        samples_shuffle=False, feature_extractor_weights_path=str(tmp_path / "a.pth"), cache=False, verbose=False,
        save_cpu_ram=True,
    )  # fmt: skip
    assert min(ours["fid50k_full"], ours["is50k_mean"] - 1, ours["kid50k_full"]) > 0.01
    assert ours["fid50k_full"] == pytest.approx(theirs["frechet_inception_distance"], rel=1e-4)
    assert ours["kid50k_full"] == pytest.approx(theirs["kernel_inception_distance_mean"], rel=1e-4)
    assert ours["is50k_mean"] == pytest.approx(theirs["inception_score_mean"], rel=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning:torchvision")
def test_projection_computes_what_the_lpips_package_does(server, monkeypatch):
    """The channels' weights are the published ones, which that package carries. Their checksum is ours to check."""
    network, real = torchvision.models.vgg16().eval(), Path(lpips.__file__).parent / "weights/v0.1/vgg.pth"
    publish("vgg16", saved(network.state_dict()), server, monkeypatch)
    publish("lpips", real.read_bytes(), server, monkeypatch, weights.PUBLISHED["lpips"].sha256)
    monkeypatch.setattr("torchvision.models.vgg16", lambda **_: network)
    theirs = lpips.LPIPS(net="vgg", verbose=False)
    G = snapshot("sg2_rgb")["G_ema"]
    monkeypatch.setattr("torchvision.models.vgg16", torchvision.models.vgg.vgg16)
    distance = Distance(G, list(stylegan.generate(G, [1, 2])), "lpips")
    images = G.synthesis(stylegan.map_seeds(G, [3, 4]), noise_mode="const").requires_grad_()
    ours, expected = distance(images), theirs(images, distance.image).sum()
    torch.testing.assert_close(ours, expected, atol=0, rtol=1e-4)
    (gradient,), (wanted,) = (torch.autograd.grad(value, images) for value in (ours, expected))
    assert (gradient - wanted).norm() < 0.01 * wanted.norm()

    # The first step of a search starts from the mean of W, and reports this distance.
    target, reported, schedule = next(stylegan.generate(G, [1])), [], Schedule(num_steps=1, initial_noise_factor=0)
    start = stylegan.project(G, target, schedule, progress=reported.append).ws
    assert reported == pytest.approx([theirs(G.synthesis(start, noise_mode="const"), distance.image[:1]).item()], 1e-4)


@pytest.mark.slow
def test_vgg_and_lpips_agree_with_torch_fidelity_and_serve_their_metrics(server, monkeypatch):
    network, faces = torchvision.models.vgg16().eval(), pixels("demo", range(4))
    gains = {
        f"lin{stage}.model.1.weight": torch.rand(1, width, 1, 1) for stage, width in enumerate((64, 128, 256, 512, 512))
    }
    publish("vgg16", saved(network.state_dict(), zipped=False), server, monkeypatch)
    publish("lpips", saved(gains), server, monkeypatch)
    ours = get_feature_detector("https://nvlabs-fi-cdn.nvidia.com/stylegan2-ada-pytorch/pretrained/metrics/vgg16.pt")

    monkeypatch.setattr("torch_fidelity.sample_similarity_lpips.load_state_dict_from_url", lambda *_, **__: gains)
    monkeypatch.setattr("torch_fidelity.sample_similarity_lpips.torchvision_load_pretrained_vgg16", lambda: network)
    monkeypatch.setattr("torch_fidelity.feature_extractor_vgg16.torchvision_load_pretrained_vgg16", lambda: network)
    a, b = ours(faces, resize_images=False, return_lpips=True).chunk(2)
    torch.testing.assert_close((a - b).square().sum(1), SampleSimilarityLPIPS("")(*faces.chunk(2)), atol=0, rtol=1e-3)
    (theirs,) = FeatureExtractorVGG16("", ["fc2_relu"])(faces[:2])
    torch.testing.assert_close(ours(faces[:2], return_features=True), theirs, atol=1e-4 * theirs.max().item(), rtol=0)

    G = snapshot("sg2_rgb")["G_ema"]
    target = torch.from_numpy(next(stylegan.generate(G, [1]))).permute(2, 0, 1)
    path = projector.project(G, target, num_steps=15, device=CPU)  # The reference's function, which uses LPIPS.
    assert path.shape == (15, G.num_ws, G.w_dim)
    seen = ours(
        torch.cat([target[None], 127.5 * (G.synthesis(path[[0, -1]], noise_mode="const") + 1)]), False, False, True
    )
    assert torch.dist(seen[0], seen[2]) < torch.dist(seen[0], seen[1])

    same = {"G": Replay(pixels("demo", range(10))), "dataset_kwargs": FACES, "num_samples": 10, "device": CPU}
    monkeypatch.setattr(ImageFolderDataset, "__len__", lambda _: 10)
    assert calc_metric("pr50k3_full", **same).results == {"pr50k3_full_precision": 1, "pr50k3_full_recall": 1}

    def length(name, squeeze=1):
        G = snapshot("sg2_rgb")["G_ema"]
        G.mapping.register_forward_hook(lambda _m, _i, ws: ws * squeeze)
        return calc_metric(name, G=G, num_samples=10, device=CPU).results[name]

    assert length("ppl2_wend", squeeze=0) == 0
    lengths = [length(name) for name in ("ppl2_wend", "ppl_zfull", "ppl_wfull", "ppl_zend", "ppl_wend")]
    assert min(lengths) > 0
    assert len(set(lengths)) == 5


def test_other_weights_never_pass_for_the_published_ones(server, monkeypatch, tmp_path, capsys):
    gains = {f"lin{stage}.model.1.weight": torch.ones(1) for stage in range(5)}
    publish("lpips", saved(gains), server, monkeypatch, digest="12345678")
    with pytest.raises(UserError, match="is not the published lpips detector"):
        detectors.load("lpips", CPU)
    (tmp_path / "mine.pth").write_bytes(saved(gains))
    monkeypatch.setenv("STYLEGAN_DETECTOR_LPIPS", str(tmp_path / "mine.pth"))
    assert "not standard" in detectors.load("lpips", CPU).identity
    assert "compare only with each other" in capsys.readouterr().err


def test_code_in_a_detector_is_not_run(tmp_path, monkeypatch):
    (tmp_path / "a.pth").write_bytes(saved({"weight": Calls(open, str(tmp_path / "ran"), "w")}))
    monkeypatch.setenv("STYLEGAN_DETECTOR_INCEPTION", str(tmp_path / "a.pth"))
    with pytest.raises(UserError, match="does not hold the inception detector"):
        detectors.load("inception", CPU)
    with pytest.raises(UserError, match="STYLEGAN_TRUST_CODE=1"):
        get_feature_detector(str(tmp_path / "a.pth"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
@pytest.mark.skipif("STYLEGAN_TEST_DATA" not in os.environ, reason="STYLEGAN_TEST_DATA does not name the photographs")
@pytest.mark.parametrize(("name", "count"), [("resnet18", 400), ("dinov2", 32)])
def test_real_weights_find_two_halves_closest_and_see_blur_and_noise(name, count):
    order = np.random.default_rng(0).permutation(2962)[: 2 * count].tolist()
    first, second = pixels(Path(os.environ["STYLEGAN_TEST_DATA"], "data/flowers-64.zip"), order).chunk(2)
    detector, noise = detectors.load(name, CPU), torch.randn(second.shape)

    def gathered(images):
        stats = FeatureStats(capture_all=True, capture_mean_cov=True)
        stats.append_torch(detector(images.clamp(0, 255)))
        return stats

    def distance(images):
        other = gathered(images)
        frechet = distances.frechet_distance(reference.get_mean_cov(), other.get_mean_cov())
        return frechet, distances.kernel_distance(reference.get_all_torch(), other.get_all_torch(), subsets=1)

    reference = gathered(first)
    halves = distance(second)
    for spoilt in (
        [gaussian_blur(second, 15, sigma) for sigma in (1.5, 4)],
        [second + level * noise for level in (30, 90)],
    ):
        steps = [halves, *map(distance, spoilt)]
        assert (np.diff(steps, axis=0) > 0).all()


def test_a_detector_in_the_hubs_cache_is_found_without_the_network(server, monkeypatch):
    first = weights.fetch("resnet18")
    asked = []
    monkeypatch.setattr(
        "local_server.Handler.do_HEAD", lambda self: (asked.append(self.path), self.send_error(404)), raising=False
    )
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", functools.partial(huggingface_hub.hf_hub_download, endpoint=server.root)
    )
    assert weights.fetch("resnet18") == first
    assert not asked
