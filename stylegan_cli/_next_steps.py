"""The last lines of `stylegan train`: where the results are, and the command to type next."""

from dnnlib._shell import flag
from dnnlib.notices import table
from dnnlib.trust import trusting
from stylegan import _attributes
from stylegan.loading import load
from stylegan.runs import Run
from training._commands import command


def closing_message(run: Run) -> str:
    """What to tell the user when `run` has finished."""
    pictures = [run.samples_file] if run.samples_file.exists() else run.grids[-1:]
    files = {
        "Last snapshot": run.latest,
        "Best snapshot": run.best,
        "Samples": pictures[0] if pictures else None,
        "Animation": run.morph_file if run.morph_file.exists() else None,
        "Full log": run.log_file,
    }
    rows = table({label: file.name for label, file in files.items() if file})
    message = f"\nDone. The results are in {run}\n{rows}"
    return f"{message}\n\nTo generate images, run:\n{_generate_command(run)}" if run.latest else message


def _generate_command(run: Run) -> str:
    outdir = flag("outdir", f"out/{run.path.name}")  # Then the images of an earlier run are not replaced.
    words = [command("generate"), flag("network", run.best or run), "--seeds=0-15 --grid", outdir]
    has_own_generator = bool(run.settings.get("g_class"))
    if run.settings.get("cond"):
        with trusting(has_own_generator):  # Its code is the user's own, and this process has just run it.
            attributes = _attributes.vector_attributes(load(str(run.latest), "cpu"))
        words.append(flag("class", _attributes.example(attributes) if attributes else 0))
    return " ".join(words + ["--trust-code"] * has_own_generator)
