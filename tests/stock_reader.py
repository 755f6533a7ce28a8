"""Opens snapshots as other projects do: without this package, and with only the operators that all of them have.

Usage: `stock_reader.py EDITION FILE...`, where EDITION is `older` for stylegan2-ada-pytorch or `newer` for stylegan3.
What it finds in each file is saved as FILE.found. It also runs on Python 3.7 and PyTorch 1.7.
"""

import copy
import pickle
import sys
import types

import torch
import torch.nn.functional as F

ACTIVATIONS = {"linear": {"def_gain": 1}, "lrelu": {"def_gain": 2**0.5}}
MODULES = {}


def bias_act(x, b=None, dim=1, act="linear", alpha=None, gain=None, clamp=None):
    x = x if b is None else x + b.reshape([-1] + [1] * (x.ndim - 2))
    x = F.leaky_relu(x, 0.2 if alpha is None else alpha) if act == "lrelu" else x
    x = x * (ACTIVATIONS[act]["def_gain"] if gain is None else gain)
    return x if clamp is None else x.clamp(-clamp, clamp)


def setup_filter(taps):
    taps = torch.tensor(taps).float()
    return taps[:, None] * taps / taps.sum() ** 2


def upfirdn2d(x, f, up=1, down=1, padding=(0, 0, 0, 0), gain=1):
    spread = x.new_zeros(*x.shape[:2], up * x.shape[2], up * x.shape[3])
    spread[..., ::up, ::up] = x
    f = torch.ones(1, 1) if f is None else f
    passes = [(f[:, None], (down, 1)), (f[None], (1, down))] if f.ndim == 1 else [(f, down)]
    y, channels = F.pad(spread, list(padding)), x.shape[1]
    for taps, stride in passes:
        y = F.conv2d(y, taps.flip(0, 1).repeat(channels, 1, 1, 1), stride=stride, groups=channels)
    return gain * y


def conv2d_resample(x, w, f=None, up=1, down=1, padding=0, groups=1, flip_weight=True):
    lead, trail = (2, 1) if up > 1 else (1, 1) if down > 1 else (0, 0)  # For a factor of 2 and a filter of 4 taps.
    x = upfirdn2d(x, f if up > 1 else None, up=up, padding=[padding + lead, padding + trail] * 2, gain=up * up)
    x = F.conv2d(x, w if flip_weight else w.flip(2, 3), groups=groups)
    return upfirdn2d(x, f, down=down) if down > 1 else x


def filtered_lrelu(x, fu, fd, b, up, down, padding, gain, slope, clamp):
    fine = upfirdn2d(bias_act(x, b), fu, up=up, padding=padding, gain=up * up)
    return upfirdn2d(bias_act(fine, act="lrelu", alpha=slope, gain=gain, clamp=clamp), fd, down=down)


def persistent_class(cls):
    def construct(self, *args, **kwargs):
        cls.__init__(self, *args, **kwargs)
        self._init_args, self._init_kwargs = args, kwargs

    return type(cls.__name__, (cls,), {"__init__": construct})


def reconstruct(meta):
    assert (meta["type"], meta["version"]) == ("class", 6)
    if meta["module_src"] not in MODULES:
        exec(meta["module_src"], MODULES.setdefault(meta["module_src"], {}))
    cls = MODULES[meta["module_src"]][meta["class_name"]]
    module = cls.__new__(cls)
    module.__setstate__(meta["state"])
    return module


def install(name, **contents):
    sys.modules[name] = types.ModuleType(name)
    vars(sys.modules[name]).update(contents, __path__=[])


def describe(network):
    return {
        name: {
            "class": type(module).__name__,
            "attributes": {key: value for key, value in vars(module).items() if not key.startswith("_")},
            "tensors": {key: tensor.sum().item() for key, tensor in module.state_dict().items() if "." not in key},
            "frozen": not any(parameter.requires_grad for parameter in module.parameters()),
        }
        for name, module in network.named_modules()
    }


def rebuilt(network):
    twin = type(network)(*network._init_args, **network._init_kwargs).eval().requires_grad_(False)
    twin.load_state_dict(network.state_dict())
    return twin


def use(G, D, with_gradient=True):
    """Use the networks as editing tools do: through submodules, with a hook, on a deep copy, and with gradients."""
    z, c = torch.linspace(-2, 1, 2 * G.z_dim).reshape(2, -1), torch.eye(2, G.c_dim)
    ws, features = G.mapping(z, c, truncation_psi=0.7).requires_grad_(), []
    G = copy.deepcopy(G)
    list(G.synthesis.children())[1].register_forward_hook(lambda *call: features.append(call[2]))
    images = G.synthesis(ws, noise_mode="const", force_fp32=True)
    feature = features[0][0] if isinstance(features[0], tuple) else features[0]
    found = {"images": images, "feature": feature, "logits": D(images, c)}
    if with_gradient:
        (found["gradient"],) = torch.autograd.grad(images.square().sum(), ws)
    return {name: tensor.detach() for name, tensor in found.items()}


if __name__ == "__main__":
    for package in ("stylegan", "training", "torch_utils", "torch_utils.ops", "dnnlib"):
        install(package)
    install("dnnlib.util", EasyDict=type("EasyDict", (dict,), {}))
    install("torch_utils.persistence", _reconstruct_persistent_obj=reconstruct, persistent_class=persistent_class)
    install("torch_utils.ops.bias_act", bias_act=bias_act, activation_funcs=ACTIVATIONS)
    install("torch_utils.ops.conv2d_resample", conv2d_resample=conv2d_resample)
    install(
        "torch_utils.ops.upfirdn2d",
        upfirdn2d=upfirdn2d,
        setup_filter=setup_filter,
        upsample2d=lambda x, f: upfirdn2d(x, f, up=2, padding=[2, 1] * 2, gain=4),
        downsample2d=lambda x, f: upfirdn2d(x, f, down=2, padding=[1] * 4),
    )
    if sys.argv[1] == "newer":
        install("torch_utils.ops.filtered_lrelu", filtered_lrelu=filtered_lrelu)
    for path in sys.argv[2:]:
        with open(path, "rb") as file:  # noqa: PTH123
            contents = pickle.load(file)
        G, D = contents["G_ema"], contents["D"]
        found = {key: describe(value) for key, value in contents.items() if isinstance(value, torch.nn.Module)}
        found.update(
            opened=use(G, D), rebuilt=use(rebuilt(G), rebuilt(D), with_gradient=False), keywords=dict(G._init_kwargs)
        )
        torch.save(found, path + ".found")
