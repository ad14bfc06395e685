import pytest

from smid.extensions.remediations import load_remediations
from smid.model.repair import RESTORE, Outcome, Step, Target
from smid.model.settings import KubernetesSettings, Settings, SlurmSettings
from smid.repair.wording import Wording

SCHEDULERS = [Settings(), Settings(kubernetes=KubernetesSettings()), Settings(slurm=SlurmSettings())]


@pytest.mark.parametrize("settings", SCHEDULERS, ids=["none", "kubernetes", "slurm"])
def test_every_step_of_smids_own_has_words_of_its_own(settings):
    orders = {name: Wording(settings).order(Step(name)) for name in [*load_remediations(settings), RESTORE]}
    assert [name for name, order in orders.items() if order == f"run {name}"] == []
    assert len(set(orders.values())) == len(orders)


def test_a_step_is_told_as_it_runs_waits_and_ends():
    words, reset = Wording(SCHEDULERS[2]), Step("reset-gpu", Target("gpu", "0000:18:00.0"))
    assert [words.running(Step(name)) for name in ("cordon", "drain", "give-slot", "restore", "release")] == [
        "Draining the node.",
        "Waiting for its jobs to end.",
        "Giving back the repair slot.",
        "Putting back what the repair stopped.",
        "Resuming the node.",
    ]
    assert words.waiting(Step("cordon"), "why") == "Waiting to drain the node: why."
    assert words.waiting(Step("take-slot"), "why") == "Waiting for a repair slot: why."
    assert [words.ended(reset, it, "why") for it in (Outcome.FAILED, Outcome.SKIPPED, Outcome.CANCELLED)] == [
        "Failed to reset the GPU 0000:18:00.0: why.",
        "Cannot reset the GPU 0000:18:00.0: why.",
        "Stopped resetting the GPU 0000:18:00.0: why.",
    ]


def test_a_plug_ins_remedy_goes_by_its_name():
    words, step = Wording(Settings()), Step("reseat", Target("gpu", "0000:18:00.0"))
    assert words.running(step) == "Running reseat on 0000:18:00.0."
    assert words.ended(step, Outcome.DONE, "iDRAC took it") == "reseat: iDRAC took it."
