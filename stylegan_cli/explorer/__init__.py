"""The explorer, a web page for inspecting trained generators.

In a notebook, use `with serve(["training-runs"]) as page: ...`.
"""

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
from stylegan_cli.explorer.models import ModelStore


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
    """Serve the explorer inside the block, at the `local_url` of the yielded page. It can open only `sources`."""
    require("The explorer", "gradio")
    models = ModelStore(sources, pick_device(device))
    with contextlib.ExitStack() as stack:
        # Gradio serves any file in its temporary folder, which by default all Gradio apps share.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stylegan-explorer-")))
        stack.enter_context(environment("GRADIO_TEMP_DIR", str(folder)))
        stack.enter_context(environment("GRADIO_ANALYTICS_ENABLED", "False"))
        # Otherwise Hugging Face's client sends telemetry even when the detector is in the cache.
        stack.enter_context(environment("HF_HUB_DISABLE_TELEMETRY", "1"))
        stack.enter_context(use_precision(precision))
        from stylegan_cli.explorer.layout import LOOK
        from stylegan_cli.explorer.page import build_page

        page = build_page(models, folder, capture_dir, stack)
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
