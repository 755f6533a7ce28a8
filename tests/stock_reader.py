"""Opens a snapshot as the reference does, in a process that cannot import this project, and prints what it found.

Usage: stock_reader.py FILE MODULE... where the modules are those of the edition's `training` package.
"""

import json
import pickle
import sys
import types

import torch

NETWORK_CLASSES = (
    "Conv2dLayer Discriminator DiscriminatorBlock DiscriminatorEpilogue FullyConnectedLayer Generator MappingNetwork "
    "MinibatchStdLayer SynthesisBlock SynthesisLayer SynthesisNetwork ToRGBLayer"
)
CLASSES = {
    "networks": NETWORK_CLASSES,
    "networks_stylegan2": NETWORK_CLASSES,
    "networks_stylegan3": "FullyConnectedLayer Generator MappingNetwork SynthesisInput SynthesisLayer SynthesisNetwork",
    "augment": "AugmentPipe",
}


def install(name, **contents):
    sys.modules[name] = types.ModuleType(name)
    vars(sys.modules[name]).update(contents, __path__=[])


def reconstruct(meta):
    assert (meta["type"], meta["version"]) == ("class", 6)
    namespace = {}
    exec(meta["module_src"], namespace)
    cls = namespace[meta["class_name"]]
    module = cls.__new__(cls)
    module.__setstate__(meta["state"])
    return module


def describe(network):
    return {
        name: {
            "class": f"{type(module).__module__}.{type(module).__name__}",
            "attributes": {key: value for key, value in vars(module).items() if not key.startswith("_")},
            "tensors": {key: tensor.sum().item() for key, tensor in module.state_dict().items() if "." not in key},
            "frozen": not any(parameter.requires_grad for parameter in module.parameters()),
        }
        for name, module in network.named_modules()
    }


if __name__ == "__main__":
    for package in ("stylegan", "training", "torch_utils", "dnnlib"):
        install(package)
    install("torch_utils.persistence", _reconstruct_persistent_obj=reconstruct)
    install("dnnlib.util", EasyDict=type("EasyDict", (dict,), {}))
    for short in sys.argv[2:]:
        home = f"training.{short}"
        install(home, **{name: type(name, (torch.nn.Module,), {"__module__": home}) for name in CLASSES[short].split()})
    with open(sys.argv[1], "rb") as file:  # noqa: PTH123
        contents = pickle.load(file)
    print(json.dumps({key: describe(value) for key, value in contents.items() if isinstance(value, torch.nn.Module)}))
