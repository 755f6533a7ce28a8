"""A web page for looking into trained generators. In a notebook: `with serve(["training-runs"]) as page: ...`."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dnnlib.errors import UserError
from dnnlib.extras import require
from stylegan.devices import pick_device
from stylegan.networks.precision import use_precision
from stylegan_cli.common import environment
from stylegan_cli.explorer.shelf import Shelf


@contextlib.contextmanager
def serve(
    sources: Sequence[str | os.PathLike[str]],
    *,
    host: str = "127.0.0.1",
    port: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    capture_dir: Path = Path("_screenshots"),
) -> Iterator[Any]:
    """Inside the block, the page is served at its `local_url`. It can open `sources` and nothing else."""
    require("The explorer", "gradio")
    shelf = Shelf(sources, pick_device(device))
    with contextlib.ExitStack() as stack:
        # Gradio serves whatever lies in its folder, which by default all its apps share.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stylegan-explorer-")))
        stack.enter_context(environment("GRADIO_TEMP_DIR", str(folder)))
        stack.enter_context(environment("GRADIO_ANALYTICS_ENABLED", "False"))
        # For its statistics, Hugging Face's client goes online even when the detector is in the cache.
        stack.enter_context(environment("HF_HUB_DISABLE_TELEMETRY", "1"))
        stack.enter_context(use_precision(precision))
        from stylegan_cli.explorer.page import LOOK, build_page

        page = build_page(shelf, folder, capture_dir, stack)
        private: dict[str, Any] = {"share": False, "ssr_mode": False, "mcp_server": False, "enable_monitoring": False}
        try:
            quiet = "google.colab" not in sys.modules  # There, Gradio's own lines tell how to reach the page.
            options: dict[str, Any] = {
                "server_name": host,
                "server_port": port,
                "quiet": quiet,
                "max_file_size": "200mb",
            }
            page.launch(prevent_thread_lock=True, **options, **private, **LOOK)
        except OSError as error:
            raise UserError(f"Cannot listen on {host}:{port or 7860}. Choose another --port or --host.") from error
        stack.callback(page.close, verbose=False)
        yield page
