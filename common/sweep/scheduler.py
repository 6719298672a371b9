"""Dispatches jobs to workers until none is left."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

from common.core.errors import UserError
from common.experiment.run_store import SHARED_CACHE_DIRECTORY, RunRequest, get_shared_cache_path
from common.sweep.plan import SweepJob
from common.sweep.worker_config import WorkerConfig, estimate_run_memory
from common.sweep.workers import JobResult, Worker

POLL_SECONDS = 1.0  # also the delay before a locked run is tried again


class WorkerThread(NamedTuple):
    worker: Worker
    thread_index: int


class ActiveJob(NamedTuple):
    job: SweepJob
    worker_number: int  # from 1, over all threads of all workers
    start_time: float  # by `time.monotonic`


class Scheduler:
    def __init__(
        self, jobs: list[SweepJob], runs_directory: Path, trackers: Sequence[str] = (), until_epoch: int | None = None
    ) -> None:
        self.pending = list(jobs)
        self.runs_directory, self.trackers, self.until_epoch = runs_directory, trackers, until_epoch
        self.active: dict[WorkerThread, ActiveJob] = {}
        self.retry_times: dict[SweepJob, float] = {}  # of the runs that another command has locked
        self.memory_estimates = {job: estimate_run_memory(job.run) for job in jobs}
        self.cache_reference_counts = Counter(key for job in jobs for key in _list_cache_keys(job))
        stored_keys = {file.stem for file in (runs_directory / SHARED_CACHE_DIRECTORY).glob("*.pt")}
        self.shared_keys = {
            key for key, count in self.cache_reference_counts.items() if count > 1 or key in stored_keys
        }

    def iter_results(self, configs: list[WorkerConfig]) -> Iterator[tuple[SweepJob, JobResult] | None]:
        """Yields each job as it ends, and None after each `POLL_SECONDS` in which none does."""
        workers = [Worker(config) for config in configs]
        try:
            while self.pending or self.active:
                self._dispatch_jobs(workers)
                threads = {thread.worker.connections[thread.thread_index]: thread for thread in self.active}
                ready = wait(list(threads), timeout=POLL_SECONDS)
                results = []
                for connection, thread in threads.items():
                    if connection in ready and thread in self.active:  # not if another thread crashed its process
                        results += self._receive_results(thread)
                self._dispatch_jobs(workers)  # before the caller spends time on tables
                yield from results
                if not results:
                    yield None
        finally:
            for worker in workers:
                worker.stop_process()

    def _list_active_threads(self, worker: Worker) -> list[WorkerThread]:
        return [thread for thread in self.active if thread.worker is worker]

    def _dispatch_jobs(self, workers: list[Worker]) -> None:
        threads = [WorkerThread(worker, index) for worker in workers for index in range(worker.config.thread_count)]
        for number, thread in enumerate(sorted(threads, key=lambda thread: thread.thread_index), 1):
            worker = thread.worker
            memory_in_use = [
                self.memory_estimates[self.active[other].job] for other in self._list_active_threads(worker)
            ]
            if thread in self.active or not (job := self._select_next_job(is_idle=not memory_in_use)):
                continue
            if memory_in_use and not sum(memory_in_use) + self.memory_estimates[job] < worker.memory_limit:
                continue
            if not memory_in_use:
                worker.restart_process()
            self.pending.remove(job)
            self.active[thread] = ActiveJob(job, number, time.monotonic())
            request = RunRequest(
                job.run,
                self.runs_directory,
                job.provider,
                keep_weights=job.keep_weights,
                share_warmup=job.run.warmup_cache_key in self.shared_keys,
                share_auxiliary=job.run.auxiliary_cache_key in self.shared_keys,
                trackers=self.trackers,
                until_epoch=self.until_epoch,
            )
            worker.send_request(thread.thread_index, request)

    def _select_next_job(self, *, is_idle: bool) -> SweepJob | None:
        """The first job whose cache no active job is still computing. An idle worker otherwise takes any job."""
        now = time.monotonic()
        ready = [job for job in self.pending if self.retry_times.get(job, 0) <= now]
        active_keys = {self._get_awaited_key(active.job) for active in self.active.values()} & self.shared_keys
        incomplete_keys = {key for key in active_keys if not get_shared_cache_path(self.runs_directory, key).exists()}
        fallback = ready[0] if ready and is_idle else None
        return next((job for job in ready if self._get_awaited_key(job) not in incomplete_keys), fallback)

    def _get_awaited_key(self, job: SweepJob) -> str:
        """A run that `until_epoch` stops writes no auxiliary cache, and reads no warm-up if it stops within that."""
        settings = job.run.settings
        if not self.until_epoch or self.until_epoch >= settings.epochs:
            return job.sharing_key
        return job.run.warmup_cache_key if self.until_epoch > getattr(settings, "warmup_epochs", 0) else ""

    def _receive_results(self, thread: WorkerThread) -> list[tuple[SweepJob, JobResult]]:
        worker = thread.worker
        result = worker.receive_result(thread.thread_index)
        if result.status not in ("out of memory", "crashed"):
            return self._handle_result(self.active.pop(thread).job, result)
        worker.stop_process()  # a process cannot recover from a CUDA error
        jobs = [self.active.pop(other).job for other in self._list_active_threads(worker)]
        if len(jobs) == 1:
            return self._handle_result(jobs[0], result)
        # They resume from their checkpoints: fewer at a time, or each alone to isolate the one that crashed.
        if result.status == "out of memory":
            worker.memory_limit = 0.99 * sum(self.memory_estimates[job] for job in jobs)
        else:
            self.memory_estimates |= dict.fromkeys(jobs, math.inf)
        self.pending[:0] = jobs
        return []

    def _handle_result(self, job: SweepJob, result: JobResult) -> list[tuple[SweepJob, JobResult]]:
        if result.status == "disk full":
            raise UserError(result.message)
        if result.status == "locked":
            is_first_attempt = job not in self.retry_times
            self.retry_times[job] = time.monotonic() + POLL_SECONDS
            self.pending.append(job)
            return [(job, result)] if is_first_attempt else []
        if result.status == "stopped":  # its caches stay, for the command that resumes it
            return [(job, result)]
        ended_jobs = [job]
        if result.status == "bad data":  # the other jobs on that data would fail too, perhaps after a timeout each
            ended_jobs += [other for other in self.pending if _get_data_key(other) == _get_data_key(job)]
            self.pending = [other for other in self.pending if other not in ended_jobs]
        for key in [key for ended_job in ended_jobs for key in _list_cache_keys(ended_job)]:
            self.cache_reference_counts[key] -= 1
            if not self.cache_reference_counts[key]:
                get_shared_cache_path(self.runs_directory, key).unlink(missing_ok=True)
        return [(ended_job, result) for ended_job in ended_jobs]


def _list_cache_keys(job: SweepJob) -> list[str]:
    return list(filter(None, (job.run.warmup_cache_key, job.run.auxiliary_cache_key)))


def _get_data_key(job: SweepJob) -> tuple[object, ...]:
    """Without the synthetic noise, on which no loading error depends."""
    setup = job.run.setup
    return (
        job.provider,
        setup.dataset,
        setup.variant,
        setup.noise == "real",
        setup.classes,
        setup.train_size,
        setup.holdout,
    )
