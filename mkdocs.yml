# `make docs` builds the manual into site/, and `mkdocs serve` shows it while you write.
site_name: Evergreen StyleGAN
site_description: Train and sample StyleGAN2 and StyleGAN3 on any current PyTorch.
use_directory_urls: false # The pages then also open from a disk, with no server.
hooks: [docs/_site/pages.py, docs/_site/references.py]
exclude_docs: |
  _site/*.py
  __pycache__/
extra_css: [_site/style.css]
watch: [README.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The default fonts come from another host.
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            preload_modules: [metrics, training]
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_labels: false
            separate_signature: true
            show_signature_annotations: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
            docstring_section_style: list

nav:
  - Overview: index.md
  - Installing: install.md
  - Guides:
      - Fine-tune on your photographs: guides/photographs.md
      - A synthetic dataset from scans: guides/synthetic-data.md
      - Your own loss: guides/own-loss.md
  - Data:
      - Images: data.md
      - Sources: sources.md
      - Labels: labels.md
  - Training:
      - Recipes: recipes.md
      - Presets, settings and runs: training.md
      - Quick training: quick-training.md
      - Fine-tuning: fine-tuning.md
      - GPUs: gpu.md
      - Long runs and clusters: long-runs.md
      - Metrics: metrics.md
      - Extending the trainer: extending.md
  - Using a model:
      - Generating and other tools: tools.md
      - Python: python.md
      - Sharing: sharing.md
      - Model files: formats.md
  - Reference:
      - Commands: reference/commands.md
      - Config keys and presets: reference/settings.md
      - Python API: reference/api.md
      - Troubleshooting: troubleshooting.md
      - Limits: limits.md
      - Coming from other projects: migration.md
  - The project:
      - Performance: performance.md
      - Kernels: kernels.md
      - Architecture and contributing: architecture.md
      - Papers and credits: papers.md
