"""Ways to learn more from few images in little time. The settings in `config.sections.Methods` turn them on."""
