"""Ways to learn more from few pictures in little time. The settings in `config.sections.Methods` turn them on."""
