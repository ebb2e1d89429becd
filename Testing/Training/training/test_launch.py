"""What `train` makes of the machine's GPUs. These are pretended, so the runs end before their first step."""

import pytest
import torch

from cictm import InputError
from cictm_training import train
from cictm_training.training import trainer
from cictm_training.training.config import read_config
from cictm_training.training.launch import plan
from pretend_cuda import OLD_DRIVER, pretend_cuda

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("fault", [{"driver_error": OLD_DRIVER}, {"kernel_error": NO_KERNEL}])
def test_if_no_card_works_every_process_takes_the_cpu(monkeypatch, fault, rank):
    pretend_cuda(monkeypatch, [24, 24], **fault)
    monkeypatch.setenv("LOCAL_RANK", str(rank))
    assert plan("auto", 2, 1, None).device.type == "cpu"
    with pytest.raises(InputError, match="cuda cannot be used"):
        plan("cuda", 2, 1, None)


def test_each_process_takes_its_own_card_and_plans_for_the_smallest_in_use(monkeypatch):
    pretend_cuda(monkeypatch, [8, 24, 2])
    monkeypatch.setenv("LOCAL_RANK", "1")
    launch = plan("auto", 2, 1, None)
    assert launch.hardware == "2 × Card 1 GPU"
    assert launch.gpu_bytes == 8 * 2**30


def test_a_process_whose_card_alone_fails_does_not_leave_the_others_waiting(monkeypatch):
    pretend_cuda(monkeypatch, [24, 24])

    def set_device(card):
        if card == 1:
            raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")

    monkeypatch.setattr(torch.cuda, "set_device", set_device)
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(InputError, match=r"GPU 1 .*busy"):
        plan("auto", 2, 1, None)


def test_the_processes_share_all_cores_if_threads_is_minus_one(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _process: set(range(6)), raising=False)
    assert plan("cpu", 2, 1, -1).threads == 3
    with pytest.raises(InputError, match="number of threads"):
        plan("cpu", 2, 1, -3)


@pytest.mark.parametrize(
    ("gigabytes", "asked", "chosen", "checkpointing"),
    [(5.8, None, "cpu", True), (7.6, None, "gpu", True), (23.6, None, "gpu", False), (5.8, "paper", "paper", True)],
)
def test_the_run_suits_the_cards_memory(a_cohort, tmp_path, monkeypatch, gigabytes, asked, chosen, checkpointing):
    pretend_cuda(monkeypatch, [gigabytes])
    modules = []
    monkeypatch.setattr(trainer, "_fit", lambda module, *_: modules.append(module))
    train(a_cohort.folder, tmp_path, asked)
    assert modules[0].config == read_config(chosen)
    assert modules[0].network.gradient_checkpointing == checkpointing
