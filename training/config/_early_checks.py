"""Building the networks and checking the loss while a run is planned, so that mistakes show before training starts."""

import copy
import inspect
import pickle

import torch
from torch import nn

from dnnlib.errors import UserError, first_line
from stylegan._protocol import Generator
from stylegan.data.dataset import Dataset
from training.config._config import Config
from training.config._constructors import stock_loss_keywords
from training.config._own_code import TermSpec, imported, name_of
from training.config.settings import Settings
from training.losses._terms import check_term
from training.players import build_networks
from training.runs.transfer import learning_parameters


def try_networks(config: Config, dataset: Dataset) -> tuple[Generator, nn.Module]:
    """Build and return G and D. If both are ours, they are on the meta device."""
    classes = (config.constructors.G_kwargs["class_name"], config.constructors.D_kwargs["class_name"])
    is_ours = all(name_of(code).startswith("training.networks") for code in classes)
    try:
        with torch.device("meta") if is_ours else torch.random.fork_rng(devices=[]):  # Others may need real data.
            G, D = build_networks(config, dataset)
    except (ImportError, AttributeError, TypeError) as error:
        raise UserError(
            f"Cannot build the networks: {first_line(error)}. Check g_args and d_args, and that g_class and d_class "
            "name classes that can be imported from here and take c_dim, img_resolution and img_channels. For any size "
            "other than a square whose side is a power of two, they also take init_res."
        ) from error
    except ValueError as error:
        reason = str(error).replace("channel_base", "--cbase")
        advice = " A file's width is fixed, so lower --resolution instead." if config.start.resume else ""
        raise UserError(f"Cannot build the networks: {reason}.{advice}") from error
    except (RuntimeError, OverflowError) as error:
        if not is_ours:
            raise
        # On the meta device, only sizes can be at fault.
        raise UserError(f"Cannot build the networks: {first_line(error)}. Check g_args and d_args.") from error
    if not is_ours:
        try:
            pickle.dumps(copy.deepcopy(G.requires_grad_(False)))
        except Exception as error:  # Better to fail now than at the first snapshot.
            raise UserError(f"The generator cannot be saved in a snapshot: {error}. Change its class.") from error
    learning_parameters(G, config.generator.freezem, config.generator.freezeg)
    return G, D


def check_loss(settings: Settings, config: Config) -> list[str]:
    """Refuse a loss or a term that cannot be built. Returns notes on the settings that the loss ignores."""
    keywords = dict(config.constructors.loss_kwargs)
    code = keywords.pop("class_name")
    try:
        inspect.signature(imported(code, "loss_class")).bind(device=None, G=None, D=None, augment_pipe=None, **keywords)
    except TypeError as error:
        raise UserError(
            f"Cannot build the loss {name_of(code)}: {error}. It is given device, G, D and augment_pipe, and loss_args."
        ) from error
    for entry in config.loss.loss_terms or ():
        check_term(TermSpec.of(entry))
    if unused := [name for name, value in stock_loss_keywords(settings).items() if value and name not in keywords]:
        return [f"Note: {name_of(code)} is not given {', '.join(unused)}, so the settings for those have no effect."]
    return []
