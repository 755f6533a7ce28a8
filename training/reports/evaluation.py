"""Metrics during a run. Whatever goes wrong with one, training goes on."""

from collections.abc import Callable, Iterable
from typing import Any

from dnnlib._messages import routing
from dnnlib.errors import UserError
from metrics.metric_main import calc_metric, fetch_detectors, look_up
from metrics.options import MetricOptions
from metrics.progress import ProgressMonitor
from stylegan.networks.precision import use_precision
from stylegan.runs import read_records
from torch_utils import distributed
from torch_utils.distributed import RankLost
from training.reports._console import can_show_bar
from training.runs.directory import Reporter
from training.trainer import Trainer


def _judge_among(metrics: Iterable[str], critic: str) -> str | None:
    """The metric that chooses a run's best snapshot: the first that ranks, and does not use the critic's network."""
    return next((name for name in metrics if look_up(name).better and critic not in look_up(name).detectors), None)


class Evaluation:
    """Computes a run's metrics, on every rank. The first that can rank snapshots without bias chooses the best one."""

    def __init__(self, trainer: Trainer, reporter: Reporter, is_stopping: Callable[[], bool]) -> None:
        self._trainer, self._reporter, config = trainer, reporter, trainer.config
        self._shared: dict[str, Any] = {"num_gpus": config.hardware.gpus, "rank": config.rank, "device": trainer.device}
        self._shared |= {"num_samples": config.reporting.metric_samples, "abort_fn": is_stopping}
        self._names = [name for name in config.reporting.metrics if self._is_available(name)]
        self._judge = _judge_among(self._names, config.methods.critic)
        if not self._judge and (biased := _judge_among(self._names, "none")):
            other = "kd_dinov2" if config.methods.critic == "resnet18" else "kd_resnet18"
            reporter.say(
                f"Warning: {biased} uses the network that this run trains against, so its scores flatter the run, "
                f"and it does not choose {config.run.best_file.name}. --metrics={other} would."
            )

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
        if not self._names or (trainer.iteration <= 1 and trainer.config.start.resume is None):
            return []
        kimg = trainer.nimg / 1000
        lacking = [name for name in self._names if all(record["kimg"] != kimg for record in self._records(name))]
        return distributed.from_first(lacking, "rank 0's list of metrics")

    def _records(self, name: str) -> list[dict[str, Any]]:
        """The scores that training itself has recorded, as opposed to a later `stylegan metrics`."""
        records = read_records(self._trainer.config.run.score_file(name))
        return [record for record in records if "kimg" in record]

    def run(self) -> None:
        trainer, config = self._trainer, self._trainer.config
        given = {"G": trainer.G_ema, "dataset_kwargs": config.constructors.training_set_kwargs, **self._shared}
        given["picture"] = config.run.memorisation_file(trainer.nimg)
        precision = "fp32" if config.hardware.precision == "tf32" else config.hardware.precision
        # Without a terminal, a metric shows its progress in dozens of lines.
        shows_progress = routing().prints and (config.reporting.verbose or can_show_bar())
        for name in self.pending():
            try:
                with trainer.undisturbed(), use_precision(precision):
                    result = calc_metric(name, **given, progress=ProgressMonitor(verbose=shows_progress))
            except RankLost:
                raise
            except Exception as error:
                reason = error if isinstance(error, UserError) else repr(error)
                self._reporter.say(
                    f"Warning: {name} failed, and will be tried again at the next snapshot or resume. {reason}"
                )
            else:
                self._reporter.log_metric(result, is_best=name == self._judge and self._is_best(result))

    def _is_best(self, result: dict[str, Any]) -> bool:
        """Whether `result` beats this run's earlier results that were measured in the same way."""
        key, value = next(iter(result["results"].items()))
        facts = "detector", "num_real", "num_gen"
        records = self._records(result["metric"])
        earlier = [record["results"][key] for record in records if all(record.get(f) == result.get(f) for f in facts)]
        better = look_up(result["metric"]).better
        return better is not None and better([*earlier, value]) == value
