"""From presets, config files and flags (`Settings`) to the options of a run (`Plan`)."""
