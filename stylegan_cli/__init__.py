"""The `stylegan` command. Modules here import PyTorch only once a command runs, so that help is quick."""
