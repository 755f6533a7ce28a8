"""What is installed, what is wrong with it, and which code the operators run. `stylegan doctor` prints this."""

from stylegan.diagnosis.advice import Finding, findings
from stylegan.diagnosis.machine import Machine, operator_paths, survey

__all__ = ["Finding", "Machine", "findings", "operator_paths", "survey"]
