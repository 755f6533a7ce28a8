"""The names that `--metrics` accepts."""

_NAMES = (
    *("fid50k_full", "kid50k_full", "pr50k3_full", "fid50k", "kid50k", "pr50k3", "is50k"),
    *("ppl2_wend", "ppl_zfull", "ppl_wfull", "ppl_zend", "ppl_wend"),
    *("eqt50k_int", "eqt50k_frac", "eqr50k"),
)


def is_valid_metric(metric: str) -> bool:
    return metric in _NAMES


def list_valid_metrics() -> list[str]:
    return list(_NAMES)
