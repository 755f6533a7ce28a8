"""Find the w that draws an image. The same as `stylegan project`, with the function that scripts import from it."""

from typing import TYPE_CHECKING, Any

from stylegan_cli.project import project as command

if TYPE_CHECKING:
    import torch


def project(
    G: Any, target: "torch.Tensor", *, device: "torch.device | str", verbose: bool = False, **schedule: Any
) -> "torch.Tensor":
    """The w after every step, [num_steps, num_ws, w_dim]. `target` is CHW in 0 to 255; for the rest see `Schedule`."""
    import copy

    import torch

    from stylegan.tools import projection

    pixels, seed = target.detach().permute(1, 2, 0).cpu().numpy(), int(torch.randint(2**32, ()))
    progress = (lambda distance: print(f"distance {distance:.4f}")) if verbose else lambda distance: None
    options = projection.Schedule(**schedule)
    found = projection.project(
        copy.deepcopy(G).to(device), pixels, options, fit_noise=True, seed=seed, progress=progress
    )
    return found.path.contiguous().to(device)


if __name__ == "__main__":
    command()
