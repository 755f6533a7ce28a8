"""The model file that a fine-tuning run starts from, which decides the architecture of the networks."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from dnnlib.errors import UserError
from dnnlib.notices import some_of
from stylegan import adaptation
from stylegan._protocol import Generator
from stylegan._shapes import Size, base_of, image_size, is_standard_square
from stylegan.adaptation import imitation
from stylegan.formats._resolver import is_on_this_machine
from stylegan.formats._standard_twins import with_standard_twins
from stylegan.formats.assembly import skeleton
from stylegan.formats.description import shape_of
from stylegan.formats.snapshot import read_snapshot
from stylegan.networks.arguments import DEFAULT_BASE, arguments_of, is_standard, settings_of
from stylegan.networks.precision import FULL_PRECISION, MIXED_PRECISION
from training.config.presets import for_family
from training.config.settings import Settings, spelling
from training.runs.transfer import DATA_SHAPE, check_fit, has_tensors_for

_FROM_THE_RUN = ("class_name", "magnitude_ema_beta", "fused_modconv_default", "fp16_channels_last")


@dataclasses.dataclass(frozen=True)
class Origin:
    """The networks in the file that `--resume` names."""

    name: str
    G: Generator
    D: Any
    D_state: Any  # The tensors of a discriminator whose class is the user's own.
    snapshot: dict[str, Any] | None = dataclasses.field(default=None, repr=False, compare=False)  # The whole file.

    @classmethod
    def read(cls, name: str, dry_run: bool) -> "Origin | None":
        """Read the file, or return `None` if a dry run would have to download the file, or cannot find it."""
        if dry_run and not is_on_this_machine(name):
            return None
        snapshot = with_standard_twins(read_snapshot(name))
        if snapshot["G_ema"] is None:
            raise UserError(f"Cannot start from {name}: it has no generator. Use a whole snapshot.")
        return cls(name, snapshot["G_ema"], snapshot["D"], snapshot.get("D_state"), snapshot)

    def settle(self, settings: Settings) -> Settings:
        """`settings` with the file's architecture. It overrides a preset, and a value that the user gave must agree."""
        if not is_standard(self.G):
            return settings
        own = settings_of(self.G)
        if self.D is not None and is_standard(self.D):
            own["d_architecture"] = self.D.b4.architecture
        settings = for_family(settings, own["generator"])
        if settings.generator != own["generator"]:
            blamed = "generator" if "generator" in settings.stated else "cfg"
            raise self._contradiction(blamed, settings.stated[blamed], own["generator"])
        for name in own.keys() & settings.stated.keys():
            if settings.stated[name] != own[name] and not (name == "cbase" and self._has_base(settings.stated[name])):
                raise self._contradiction(name, settings.stated[name], own[name])
        return dataclasses.replace(
            settings, **own | {name: settings.stated[name] for name in own if name in settings.stated}
        )

    def _has_base(self, cbase: int) -> bool:
        """Whether `cbase` gives the file's layer widths. Some files store only those, and several values can."""
        kwargs = arguments_of(self.G)
        kwargs["channel_base"] = cbase * kwargs.get("channel_base", DEFAULT_BASE) // settings_of(self.G)["cbase"]
        try:
            return not any(adaptation.compare(self.G, skeleton(type(self.G), (), kwargs))[1:])
        except ValueError:
            return False

    def _contradiction(self, name: str, stated: Any, own: Any) -> UserError:
        flag = spelling(name)
        return UserError(f"{flag}={stated} contradicts {self.name}, which has {flag}={own}. Use that, or leave it out.")

    def reshape(self, options: dict[str, Any], s: Settings) -> dict[str, Any]:
        """`options` with networks like the file's in every detail, also those for which there is no setting."""
        options = dict(options)
        if not s.g_class and is_standard(self.G):
            run, base = options["G_kwargs"], arguments_of(self.G).get("channel_base", DEFAULT_BASE)
            width = {"channel_base": run["channel_base"] if "cbase" in s.stated else base}
            options["G_kwargs"] = _like(self.G, run, s) | width | (s.g_args or {})
        if not s.d_class and self.D is not None and is_standard(self.D):
            run, own = options["D_kwargs"], arguments_of(self.D)
            parts = {name: {**own.get(name, {}), **run[name]} for name in ("block_kwargs", "epilogue_kwargs")}
            options["D_kwargs"] = _like(self.D, run, s) | parts | (s.d_args or {})
        return options

    def _has_untrained_discriminator(self) -> bool:
        """Whether only G has been trained, as with `--critic-only`. Untrained networks have biases of zero."""

        def has_learned(network: Any) -> bool:
            biases = (value for name, value in network.named_parameters() if name.endswith("bias"))
            return any(bias.any() for bias in biases)

        return is_standard(self.G) and has_learned(self.G.mapping) and not has_learned(self.D)

    def _base_for(self, size: Size) -> tuple[int, int] | None:
        """The base with which images of this size keep the file's nominal resolution, and so all of its layers.

        For the usual squares there is none: the networks gain or lose layers instead.
        """
        if size == image_size(self.G):
            return getattr(self.G, "init_res", None)
        return None if is_standard_square(size) else base_of(size, self.G.img_resolution)

    def account(self, G: Generator, D: Any, s: Settings) -> tuple[dict[str, str], list[str]]:
        """Return summary rows and notes on how the file's weights map to G and D, which may be on the meta device."""
        before, after = shape_of(self.G), shape_of(G)
        summary, notes = {"Starting from": f"{self.name}: {before}" + f" -> {after}" * (after != before)}, []
        for key, source, target in (("G", self.G, G), ("D", self.D, D)):
            if source is not None:
                check_fit(source, target, key)
                ledger = adaptation.compare(source, target)
                changes = (f"; {fate} {_layers(names)}" for fate, names in list(ledger._asdict().items())[1:] if names)
                summary[f"Weights of {key}"] = f"kept {len(ledger.kept)} tensors{''.join(changes)}"
        if imitation.is_needed(self.G, G):
            summary["Weights of G"] += "; then fitted to the file's images"
        is_missing = not has_tensors_for(D, self.D_state) if self.D is None else self._has_untrained_discriminator()
        if is_missing and not s.critic_only:
            notes.append(
                f"Warning: {self.name} has no discriminator for this run. A new one makes the images worse at first."
            )
        if s.freezed and (self.D is None or self.D.img_resolution != D.img_resolution):
            raise UserError(f"--freezed={s.freezed} would freeze layers that are new and untrained. Use --freezed=0.")
        if s.freezem and G.c_dim not in (0, self.G.c_dim):
            raise UserError("With --freezem=1 the generator could not learn its new classes. Leave it out.")
        if s.device.startswith("cuda") and is_standard(G) and G.synthesis.num_fp16_res == 0 and not s.fp32:
            notes.append("Note: the file is in float32 and so is this run. --precision=fp16 is faster, but clamps.")
        return summary, notes


def _layers(tensors: Sequence[str]) -> str:
    """The names of the layers that hold these tensors. A StyleGAN2 block that is affected as a whole is named once."""
    layers = [name.removeprefix("synthesis.").rpartition(".")[0].removesuffix(".affine") for name in tensors]
    return some_of(list(dict.fromkeys(layer for layer in layers if layer.rpartition(".")[0] not in layers)), 5)


def _like(network: Any, run: dict[str, Any], s: Settings) -> dict[str, Any]:
    """The keywords of `network`, except those that the data, the precision and the keywords in `run` decide."""
    kwargs = {name: value for name, value in arguments_of(network).items() if name not in DATA_SHAPE}
    if s.fp32:
        kwargs |= FULL_PRECISION
    elif s.precision in ("fp16", "bf16") and kwargs.get("num_fp16_res") == 0:
        kwargs |= MIXED_PRECISION
    return kwargs | {name: run[name] for name in _FROM_THE_RUN if name in run}
