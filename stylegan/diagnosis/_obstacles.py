"""What keeps PyTorch from using an NVIDIA card that the machine has, found before any work starts."""

import dataclasses

from stylegan.diagnosis.advice import findings
from stylegan.diagnosis.machine import survey_gpus


def obstacle(first: int = 0, count: int = 1) -> str | None:
    """What is wrong with these cards and how to fix it. `None` if they can be used, or if there are none."""
    machine = survey_gpus()
    if machine.rocm or not (machine.cards or machine.driver_error) or machine.has_no_card:
        return None
    wanted = dataclasses.replace(machine, cards=machine.cards[first : first + count] or machine.cards)
    if fatal := next((finding for finding in findings(wanted) if finding.is_fatal), None):
        return f"{fatal.problem}\nFix: {fatal.fix}"
    if not machine.architectures:  # PyTorch lists none unless it can use CUDA.
        return f"This machine has {wanted.cards[0].name}, but PyTorch cannot use it.\nFix: See `stylegan doctor`."
    return None
