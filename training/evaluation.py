"""Metrics during a run. Whatever goes wrong with one, training goes on."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from dnnlib.errors import UserError
from metrics.metric_main import calc_metric, fetch_detectors, look_up
from metrics.options import MetricOptions
from metrics.progress import ProgressMonitor
from stylegan.networks.precision import use_precision
from torch_utils import distributed
from torch_utils.distributed import RankLost
from training.reporting import Reporter
from training.run_files import read_records
from training.trainer import Trainer


class Evaluation:
    """Every rank has one. The first metric that can rank snapshots chooses `network-best.pkl`."""

    def __init__(self, trainer: Trainer, reporter: Reporter, is_stopping: Callable[[], bool]) -> None:
        self._trainer, self._reporter, options = trainer, reporter, trainer.options
        self._shared: dict[str, Any] = {"num_gpus": options.num_gpus, "rank": options.rank, "device": trainer.device}
        self._shared |= {"num_samples": options.metric_samples, "abort_fn": is_stopping}
        self._names = [name for name in options.metrics if self._is_available(name)]
        self._judge = next((name for name in self._names if look_up(name).better), None)

    def _is_available(self, name: str) -> bool:
        try:
            fetch_detectors(name, MetricOptions(**self._shared))
        except RankLost:
            raise
        except UserError as error:
            self._reporter.say(f"Warning: training goes on without {name}. {error}")
            return False
        return True

    def pending(self) -> list[str]:
        """The metrics that lack a result for the present network. An untrained one is not worth the wait."""
        trainer = self._trainer
        if not self._names or (trainer.iteration <= 1 and trainer.options.resume_pkl is None):
            return []
        kimg = trainer.nimg / 1000
        lacking = [name for name in self._names if all(record["kimg"] != kimg for record in self._records(name))]
        return distributed.from_first(lacking, "rank 0's list of metrics")

    def _records(self, name: str) -> list[dict[str, Any]]:
        """This run's own."""
        records = read_records(Path(self._trainer.options.run_dir, f"metric-{name}.jsonl"))
        return [record for record in records if "kimg" in record]

    def run(self) -> None:
        trainer, options = self._trainer, self._trainer.options
        given = {"G": trainer.G_ema, "dataset_kwargs": options.training_set_kwargs, **self._shared}
        given["picture"] = Path(options.run_dir, f"memorisation{trainer.nimg // 1000:06d}.png")
        for name in self.pending():
            try:
                with trainer.undisturbed(), use_precision("fp32" if options.precision == "tf32" else options.precision):
                    result = calc_metric(name, **given, progress=ProgressMonitor(verbose=True))
            except RankLost:
                raise
            except Exception as error:
                reason = error if isinstance(error, UserError) else repr(error)
                self._reporter.say(f"Warning: {name} failed, and will be tried again when the run goes on. {reason}")
            else:
                self._reporter.log_metric(result, is_best=name == self._judge and self._is_best(result))

    def _is_best(self, result: dict[str, Any]) -> bool:
        """Among this run's earlier results that are comparable."""
        key, value = next(iter(result["results"].items()))
        facts = "detector", "num_real", "num_gen"
        records = self._records(result["metric"])
        earlier = [record["results"][key] for record in records if all(record.get(f) == result.get(f) for f in facts)]
        better = look_up(result["metric"]).better
        return better is not None and better([*earlier, value]) == value
