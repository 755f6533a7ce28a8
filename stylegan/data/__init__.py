"""Training images."""

from pathlib import Path

DEMO = Path(__file__).with_name("emoji-faces-64.zip")
"""110 Twemoji faces (CC BY 4.0), which `--data=demo` stands for."""
