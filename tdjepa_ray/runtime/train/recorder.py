"""Recording what the learners report and the evaluators score: in the run's folder, its gauges and its status."""

import logging

from tdjepa_ray import progress
from tdjepa_ray.collection.experience import Experience
from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.evaluation.evaluator import Evaluator
from tdjepa_ray.jobs import Job, RunStatus
from tdjepa_ray.runs.checkpoints import WEIGHTS
from tdjepa_ray.runs.logs import Line
from tdjepa_ray.runs.run import Run
from tdjepa_ray.runs.writer import RunWriter
from tdjepa_ray.runtime.train.evaluators import EvaluatorPool
from tdjepa_ray.runtime.train.gauges import RunGauges
from tdjepa_ray.training.health import alarms
from tdjepa_ray.training.learner import Report

logger = logging.getLogger(__name__)


class Recorder:
    def __init__(self, job: Job, evaluators: EvaluatorPool, status: RunStatus) -> None:
        self.job, self.status, self.gauges = job, status, RunGauges(job.run.name)
        self.experience: Experience | None = None  # what an online run has collected
        self.committed = 0  # the step of the latest checkpoint
        self.remark = ""  # for the progress bar
        self._evaluators, self._writer = evaluators, RunWriter(job.run)
        self._metrics: list[Line] = []
        self._alarmed: set[str] = set()

    def open(self, sample: Rows) -> dict[str, bytes] | None:
        """Bring the folder back to its latest checkpoint, which is returned, and queue the evaluations that it owes."""
        job, settings, writer = self.job, self.job.settings, self._writer
        if job.evaluates:
            evaluator = Evaluator(job.run.config, sample, job.tasks, settings.eval_episodes, settings.seed)
            self._evaluators.serve(evaluator, job.run.name)
        elif job.tasks.chosen:
            job.tasks.rewards(sample)
        writer.begin(sample)
        self.committed, checkpoint = writer.rewind()
        self.status.step, self.status.evaluations = self.committed, job.run.evaluations.read()
        self._metrics = job.run.metrics.read()
        if job.online and job.labeller:
            self.experience = Experience(job.run, job.tasks.simulated.name, job.labeller)
            self.experience.rewind(self.committed, checkpoint)
        if job.evaluates:
            if checkpoint and writer.last_scored < self.committed == settings.steps:
                writer.snapshot_file(self.committed).write(checkpoint[WEIGHTS])
            for step in writer.waiting_snapshots():
                self._evaluators.submit(step, writer.snapshot_file(step).read)
        return checkpoint

    def replace_config(self, run: Run) -> None:
        self._writer.run = run
        self._writer.write_config()

    def record(self, report: Report, more_metrics: Line | None = None) -> None:
        """The checkpoint comes last, since it commits what precedes it."""
        step, writer = report.step, self._writer
        if report.metrics:
            self._add_metrics(report.metrics | (more_metrics or {}))
        if report.snapshot and self.job.evaluates:
            writer.snapshot_file(step).write(report.snapshot)
            self._evaluators.submit(step, writer.snapshot_file(step).read)
        if files := report.checkpoint:
            if self.experience:
                self.experience.commit(step, lambda more: writer.add_checkpoint(step, files | more))
            else:
                writer.add_checkpoint(step, files)
            self.committed = step
            self.gauges.checkpoint()
        for line in self._evaluators.finished():
            self._add_evaluation(line)
        self.status.step = step
        self.gauges.refresh(step)

    def finish_evaluations(self) -> None:
        if self.job.evaluates and len(self._evaluators):
            with progress.track("Evaluating", "snapshots", len(self._evaluators)) as show:
                for done, line in enumerate(self._evaluators.finished(until=self.status.stop), start=1):
                    self._add_evaluation(line)
                    self.gauges.refresh(self.committed)
                    show(done, "")

    def _add_metrics(self, line: Line) -> None:
        self._writer.add_metrics(line)
        self.gauges.metrics(line)
        self.status.metrics = line
        self._metrics.append(line)
        if not len(self._metrics) % (1 + len(self._metrics) // 500):  # each look reads all the lines
            self._warn_of_trouble()
        if "held_out_td" in line and not self.job.evaluates:
            self.remark = f"held-out TD error {line['held_out_td']:.4g}"

    def _add_evaluation(self, line: Line) -> None:
        self._writer.add_evaluation(line)
        self.gauges.evaluation(line)
        self.status.evaluations.append(line)
        self.remark = f"score {line['mean']:.4g} at {line['step']:,}"
        self._warn_of_trouble()

    def _warn_of_trouble(self) -> None:
        """Each kind is told once. The run's summary tells what is left of it."""
        for kind, text in alarms(self.job.settings, self._metrics, self.status.evaluations).items():
            if kind not in self._alarmed:
                logger.warning("%s", text)
                self._alarmed.add(kind)
