"""Which device is used and how it is shared, with a fake CUDA driver."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from common.core.files import write_atomically
from common.engine.hardware import Hardware, select_gpus
from common.experiment import cost, registry
from common.experiment.cost import estimate_disk_bytes, estimate_seconds, resolve_compilation
from common.experiment.run_store import get_shared_cache_path
from common.experiment.scales import DEMO, PAPER
from common.sweep import scheduler, worker_config
from common.sweep.plan import SweepJob
from common.sweep.worker_config import WorkerConfig, create_worker_configs, estimate_run_memory
from common.sweep.workers import JobResult
from tests.support import CPU

GPU = Hardware(torch.device("cuda", 0))


def resolve_run(name, cell="cifar100n-sym20", seed=0, scale=PAPER):
    return registry.get_rows()[name].resolve_run(registry.get_cell(cell), scale, seed)


@pytest.fixture
def install_fake_driver(monkeypatch):
    def install_driver(*capabilities, is_available=True):
        functions = {
            "is_available": lambda: is_available,
            "device_count": lambda: len(capabilities),
            "get_arch_list": lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"],
            "get_device_capability": lambda gpu: capabilities[gpu.index],
            "get_device_properties": lambda gpu: SimpleNamespace(total_memory=80e9),
        }
        for name, function in functions.items():
            monkeypatch.setattr(torch.cuda, name, function)

    return install_driver


@pytest.mark.parametrize(
    ("capability", "is_available"), [((9, 0), False), ((6, 1), True)], ids=["old_driver", "old_gpu"]
)
def test_a_gpu_that_torch_cannot_use_gets_no_run(install_fake_driver, capability, is_available, capsys):
    install_fake_driver(capability, is_available=is_available)
    assert {
        config.hardware.device.type for config in create_worker_configs([resolve_run("act")], None, None, None)
    } == {"cpu"}
    assert Hardware.from_environment() == CPU
    assert torch.__version__ in capsys.readouterr().err


def test_a_single_process_uses_the_first_usable_gpu(install_fake_driver, monkeypatch):
    install_fake_driver((6, 1), (9, 0))
    monkeypatch.setattr(torch.cuda, "set_device", (selected_devices := []).append)
    assert [Hardware.from_environment().device] == selected_devices == [torch.device("cuda", 1)]


@pytest.mark.parametrize("variable", ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "WORLD_SIZE"])
def test_a_task_of_a_cluster_job_without_a_rendezvous_address_is_a_single_process(monkeypatch, variable):
    monkeypatch.setenv(variable, "2")
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    assert Hardware.from_environment() == CPU


@pytest.mark.parametrize(
    ("cpu_count", "gibibytes", "expected"),
    [(2, 500, [1, 1]), (8, 9, [4, 4]), (3, 1, [3])],
    ids=["cpus", "memory", "low"],
)
def test_cpu_workers_and_their_threads_fit_the_limits(monkeypatch, cpu_count, gibibytes, expected):
    monkeypatch.setattr(worker_config, "get_cpu_count", lambda: cpu_count)
    monkeypatch.setattr(worker_config, "get_available_memory", lambda: gibibytes * 2**30)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    configs = create_worker_configs([resolve_run("act")] * 20, None, None, None)
    assert [config.hardware.threads for config in configs] == expected


@pytest.mark.parametrize(("flag", "gpu_count"), [("True", 0), ("true", 0), ("1", 0), ("False", 1)])
def test_accelerates_cpu_flag_is_obeyed(install_fake_driver, monkeypatch, flag, gpu_count):
    install_fake_driver((9, 0))
    monkeypatch.setenv("ACCELERATE_USE_CPU", flag)
    assert len(select_gpus()) == gpu_count


def test_each_usable_gpu_gets_one_process_with_several_threads(install_fake_driver):
    install_fake_driver((9, 0), (7, 0), (7, 5))
    for workers, thread_counts in [(None, [4, 4]), (3, [2, 1])]:
        configs = create_worker_configs([resolve_run("act")] * 20, workers, None, None)
        assert [(config.hardware.device.index, config.thread_count) for config in configs] == list(
            zip((0, 2), thread_counts, strict=True)
        )


def test_only_runs_long_enough_to_gain_are_compiled():
    runs = [resolve_run("act"), resolve_run("asyco"), resolve_run("act", scale=DEMO), resolve_run("famus")]
    assert [resolve_compilation(run, GPU).compile for run in runs] == ["on", "on", "graph", "graph"]
    assert (
        resolve_compilation(runs[0], CPU).compile
        == resolve_compilation(runs[0], replace(GPU, compile="off")).compile
        == "off"
    )


def test_the_estimated_time_is_that_of_the_steps_and_the_multiply_adds(monkeypatch):
    monkeypatch.setitem(cost.GPU_RATES, "graph", (1e12, 0.01))
    run = resolve_run("standard")
    run = replace(run, settings=replace(run.settings, epochs=2, batch_size=100))
    # 100,000 images of 1,024 pixels, at three times 109,000 multiply-adds a pixel: 33.4848 s. 1,000 steps: 10 s.
    assert estimate_seconds(run, replace(GPU, compile="graph")) == pytest.approx(43.4848)


def test_disk_space_is_that_of_the_weights():
    assert estimate_disk_bytes(resolve_run("asyco_ensemble", "cifar10-idn40"), weights=True) == pytest.approx(
        12 * 11.17e6, rel=0.05
    )
    assert estimate_disk_bytes(resolve_run("asyco_ensemble", "cifar10-idn40"), weights=False) < 2e6


class FakeWorker:
    """`get_status` gives each run's result from the seeds that are running on the worker."""

    def __init__(self, config, get_status):
        self.config, self.memory_limit, self.get_status = config, config.memory_limit, get_status
        self.connections, self.running, self.max_running = list(range(config.thread_count)), {}, 0

    def send_request(self, thread_index, request):
        self.running[thread_index] = request.run.seed
        self.max_running = max(self.max_running, len(self.running))

    def receive_result(self, thread_index):
        status = self.get_status(list(self.running.values()))
        del self.running[thread_index]
        return JobResult(status)

    def stop_process(self):
        self.running.clear()

    def restart_process(self):
        pass


def run_scheduler(tmp_path, monkeypatch, runs, get_status, memory_limit=1e12, until_epoch=None):
    worker = FakeWorker(config := WorkerConfig(GPU, 4, memory_limit), get_status)
    monkeypatch.setattr(scheduler, "Worker", lambda config: worker)
    monkeypatch.setattr(scheduler, "wait", lambda connections, timeout: connections)
    jobs = [SweepJob(run, "", None) for run in runs]
    events = scheduler.Scheduler(jobs, tmp_path, until_epoch=until_epoch).iter_results([config])
    return {job.run.seed: result.status for job, result in filter(None, events)}, worker.max_running


RUNS = [resolve_run("act", seed=seed) for seed in range(6)]
ALL_DONE = dict.fromkeys(range(6), "done")


def test_runs_are_fitted_to_the_gpus_memory(tmp_path, monkeypatch):
    assert run_scheduler(tmp_path, monkeypatch, RUNS, lambda seeds: "done") == (ALL_DONE, 4)
    assert run_scheduler(tmp_path, monkeypatch, RUNS, lambda seeds: "done", 2.5 * estimate_run_memory(RUNS[0])) == (
        ALL_DONE,
        2,
    )
    large_runs = [resolve_run("act", "web-bird", seed) for seed in range(6)]
    assert run_scheduler(tmp_path, monkeypatch, large_runs, lambda seeds: "done") == (ALL_DONE, 1)


def test_running_out_of_memory_fails_no_run(tmp_path, monkeypatch):
    assert (
        run_scheduler(tmp_path, monkeypatch, RUNS, lambda seeds: "out of memory" if seeds[2:] else "done")[0]
        == ALL_DONE
    )


@pytest.mark.parametrize("status", ["crashed", "out of memory"])
def test_a_run_that_crashes_its_process_fails_alone(tmp_path, monkeypatch, status):
    assert run_scheduler(tmp_path, monkeypatch, RUNS, lambda seeds: status if 2 in seeds else "done")[0] == ALL_DONE | {
        2: status
    }


def test_a_gpus_threads_wait_for_the_auxiliary_network_that_one_of_them_trains(tmp_path, monkeypatch):
    runs, sizes = [resolve_run(name) for name in ("act", "ass", "ass_asm")], []
    run_scheduler(tmp_path, monkeypatch, runs, lambda seeds: sizes.append(len(seeds)) or "done")
    assert sizes[0] == 1


@pytest.mark.parametrize(
    ("until_epoch", "has_warmup_cache", "expected_count"),
    [(50, False, 3), (58, False, 1), (58, True, 3), (150, True, 1)],
)
def test_threads_wait_only_for_a_cache_that_is_written_before_until_epoch(
    tmp_path, monkeypatch, until_epoch, has_warmup_cache, expected_count
):
    runs, sizes = [resolve_run(name) for name in ("act", "ass", "ass_asm")], []
    if has_warmup_cache:
        write_atomically(get_shared_cache_path(tmp_path, runs[0].warmup_cache_key), "")
    run_scheduler(
        tmp_path, monkeypatch, runs, lambda seeds: sizes.append(len(seeds)) or "done", until_epoch=until_epoch
    )
    assert sizes[0] == expected_count
