"""Small model files in the formats of TensorFlow, rosinality/stylegan2-pytorch and MMGeneration.

Each file holds the weights of one of the reference's snapshots in `conformance.zip`, so the outputs that the reference
computed for that snapshot are the right ones for the file too. The writers here share no code with `stylegan.formats`.
"""

import argparse
import functools
import io
import math
import pickle
import re

import torch
from conformance import snapshot

BLUR = torch.outer(*[torch.tensor([1.0, 3, 3, 1]) / 8] * 2)


class Network:
    """Stands for TensorFlow's `dnnlib.tflib.network.Network`."""

    def __init__(self, version, static_kwargs, variables, **components):
        self.version, self.static_kwargs, self.components = version, dict(static_kwargs), components
        self.variables = [(name, tensor.detach().contiguous().numpy()[()]) for name, tensor in variables.items()]
        self.build_module_src = "raise SystemExit('The source in a file must not be run.')"


def tensorflow_pickle(networks):
    """In protocol 3 the names of classes are lines of text, so they can be changed to those of a real file."""
    data = pickle.dumps(networks, 3).replace(f"c{__name__}\nNetwork\n".encode(), b"cdnnlib.tflib.network\nNetwork\n")
    return data.replace(b"cnumpy._core.", b"cnumpy.core.")


def tensorflow_networks(contents, version=4):
    """G, D and Gs. Version 4 is that of StyleGAN2, and version 5 that of StyleGAN2-ADA."""
    G, Gs = (_tensorflow_generator(contents[key], version) for key in ("G", "G_ema"))
    return G, _tensorflow_discriminator(contents["D"], version), Gs


def _tensorflow_options(network, block, widths):
    options = {"num_channels": network.img_channels, "resolution": network.img_resolution, "label_size": network.c_dim}
    options |= {"fmap_base": widths[-1] * network.img_resolution // 2, "fmap_max": widths[0]}
    return options | {"architecture": block.architecture}


def _inputs_first(tensor):
    return tensor.permute(2, 3, 1, 0) if tensor.ndim == 4 else tensor.t()


def _tensorflow_generator(G, version):
    mapping, synthesis = {}, {}
    for name, tensor in G.mapping.named_parameters():
        mapping[name.replace("embed", "LabelEmbed").replace("fc", "Dense").replace(".", "/")] = tensor.t()
    blocks = dict(zip(G.synthesis.block_resolutions, G.synthesis.children(), strict=True))
    synthesis["4x4/Const/const"], noises = blocks[4].const[None], []
    for side, block in blocks.items():
        titles = {"conv0": "Conv0_up", "conv1": "Conv1" if side > 4 else "Conv", "torgb": "ToRGB"}
        for name, layer in block.named_children():
            scope, weight = f"{side}x{side}/{titles[name]}", layer.weight
            synthesis[f"{scope}/weight"] = _inputs_first(weight.flip(2, 3) if name == "conv0" else weight)
            synthesis[f"{scope}/bias"] = layer.bias
            synthesis[f"{scope}/mod_weight"] = layer.affine.weight.t()
            synthesis[f"{scope}/mod_bias"] = layer.affine.bias - 1
            if name != "torgb":
                synthesis[f"{scope}/noise_strength"] = layer.noise_strength
                noises.append(layer.noise_const[None, None])
    synthesis |= {f"noise{number}": noise for number, noise in enumerate(noises)}
    options = _tensorflow_options(G, blocks[4], [len(block.conv1.bias) for block in blocks.values()])
    options |= {"latent_size": G.z_dim, "dlatent_size": G.w_dim, "mapping_layers": G.mapping.num_layers}
    options |= {"mapping_fmaps": len(G.mapping.fc0.bias)}
    own = {"dlatent_avg": G.mapping.w_avg} | ({"lod": torch.tensor(0.0)} if version == 4 else {})
    parts = {"mapping": Network(version, options, mapping), "synthesis": Network(version, options, synthesis)}
    return Network(version, options, own, **parts)


def _tensorflow_discriminator(D, version):
    titles = {"fromrgb": "FromRGB", "conv0": "Conv0", "conv1": "Conv1_down", "skip": "Skip"}
    scopes = {"b4.conv": "4x4/Conv", "b4.fc": "4x4/Dense0", "b4.out": "Output", "mapping.embed": "LabelEmbed"}
    scopes |= {f"b{side}.{name}": f"{side}x{side}/{titles[name]}" for side in D.block_resolutions for name in titles}
    variables = {}
    for name, tensor in D.named_parameters():
        layer, _, kind = name.rpartition(".")
        variables[f"{scopes.get(layer) or layer.replace('mapping.fc', 'Mapping')}/{kind}"] = _inputs_first(tensor)
    top = getattr(D, f"b{D.img_resolution}")
    options = _tensorflow_options(D, top, [len(D.b4.fc.bias), len(top.conv0.bias)])
    options["mbstd_group_size"] = D.b4.mbstd.group_size
    if D.c_dim:
        options |= {"mapping_layers": D.mapping.num_layers, "mapping_fmaps": len(D.b4.out.bias)}
        options |= {"mapping_lrmul": D.mapping.fc0.bias_gain}
    return Network(version, options, variables)


def _rosinality_generator(G):
    state = {"input.input": G.synthesis.b4.const[None]}
    for number in range(G.mapping.num_layers):
        dense = getattr(G.mapping, f"fc{number}")
        state |= {f"style.{number + 1}.weight": dense.weight, f"style.{number + 1}.bias": dense.bias}
    layers = [(name, layer) for block in G.synthesis.children() for name, layer in block.named_children()]
    convs, outputs = ([layer for name, layer in layers if name.startswith(kind)] for kind in ("conv", "torgb"))
    for kind, first, group in (("convs", "conv1", convs), ("to_rgbs", "to_rgb1", outputs)):
        for number, layer in enumerate(group):
            own = {"conv.weight": layer.weight[None]}
            own |= {"conv.modulation.weight": layer.affine.weight, "conv.modulation.bias": layer.affine.bias}
            if kind == "convs":
                own |= {"activate.bias": layer.bias, "noise.weight": layer.noise_strength[None]}
                own |= {"conv.blur.kernel": 4 * BLUR} if number % 2 else {}
                state[f"noises.noise_{number}"] = layer.noise_const[None, None]
            else:
                own |= {"bias": layer.bias.reshape(1, 3, 1, 1)} | ({"upsample.kernel": 4 * BLUR} if number else {})
            state |= {f"{f'{kind}.{number - 1}' if number else first}.{name}": own[name] for name in own}
    return state


def _rosinality_discriminator(D):
    first = getattr(D, f"b{D.img_resolution}").fromrgb
    state = {"convs.0.0.weight": first.weight, "convs.0.1.bias": first.bias}
    for number in range(1, int(math.log2(D.img_resolution)) - 1):
        block = getattr(D, f"b{D.img_resolution >> (number - 1)}")
        own = {"conv1.0.weight": block.conv0.weight, "conv1.1.bias": block.conv0.bias}
        own |= {"conv2.0.kernel": BLUR, "conv2.1.weight": block.conv1.weight, "conv2.2.bias": block.conv1.bias}
        own |= {"skip.0.kernel": BLUR, "skip.1.weight": block.skip.weight}
        state |= {f"convs.{number}.{name}": tensor for name, tensor in own.items()}
    state |= {"final_conv.0.weight": D.b4.conv.weight, "final_conv.1.bias": D.b4.conv.bias}
    for number, dense in enumerate((D.b4.fc, D.b4.out)):
        state |= {f"final_linear.{number}.weight": dense.weight, f"final_linear.{number}.bias": dense.bias}
    return state


def rosinality_checkpoint(contents):
    """As that project's trainer saves it, which is without the average of w."""
    G, G_ema = (_rosinality_generator(contents[key]) for key in ("G", "G_ema"))
    rest = {"g_optim": {"state": {}, "param_groups": []}, "args": argparse.Namespace(size=32), "ada_aug_p": 0.25}
    return {"g": G, "d": _rosinality_discriminator(contents["D"]), "g_ema": G_ema, **rest}


def _mmgeneration_name(name, tensor):
    renamings = {"style.": "style_mapping.", "input.input": "constant_input.input", "noises.": "injected_"}
    for old, new in (renamings | {".modulation.": ".style_modulation.", ".noise.": ".noise_injector."}).items():
        name = name.replace(old, new)
    ending = {2: "linear.weight_orig", 4: "conv.weight_orig", 5: "weight_orig"}.get(tensor.ndim, "weight")
    return re.sub("weight$", ending, name)


def mmgeneration_checkpoint(contents, config=None):
    """The colours stay in the order that `contents` has."""
    state = {}
    prefixes = {"G": "generator", "G_ema": "generator_ema", "D": "discriminator"}
    for key in (key for key in prefixes if key in contents):
        if key != "D" and hasattr(contents[key].synthesis, "input"):  # StyleGAN3 keeps nearly all of its names.
            own = {name.replace("mapping.", "style_mapping."): t for name, t in contents[key].state_dict().items()}
        else:
            own = (_rosinality_discriminator if key == "D" else _rosinality_generator)(contents[key])
            own = {_mmgeneration_name(name, tensor): tensor for name, tensor in own.items()}
        state |= {f"{prefixes[key]}.{name}": tensor for name, tensor in own.items()}
    return {"meta": {"iter": 1000} | ({"config": config} if config else {}), "state_dict": state}


FILES = {  # For each file, the snapshot whose weights it holds, and the function that gives its contents.
    "tf_stylegan2.pkl": ("sg2_rgb", tensorflow_networks),
    "tf_ada_cond.pkl": ("sg2ada_cond_orig", functools.partial(tensorflow_networks, version=5)),
    "rosinality.pt": ("sg2_rgb", rosinality_checkpoint),
    "mmgen_stylegan2.pth": ("sg2ada_rgb", mmgeneration_checkpoint),
    "mmgen_stylegan3.pth": ("sg3t_rgb", mmgeneration_checkpoint),
}


@functools.cache
def file(name):
    """The bytes of one of `FILES`."""
    origin, convert = FILES[name]
    if name.endswith(".pkl"):
        return tensorflow_pickle(convert(snapshot(origin)))
    torch.save(convert(snapshot(origin)), buffer := io.BytesIO())
    return buffer.getvalue()
