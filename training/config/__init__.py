"""From presets, config files and flags to the configuration that the trainer reads.

`sections` declares every setting. `presets` layers what the user gave into `Settings`, `plan` checks those against the
data and completes them, and the result is a `Config`. `options` is the reference's dictionary, for those who use it.
"""
