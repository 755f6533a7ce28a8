# conda env create -f environment.yml && conda activate stylegan && stylegan doctor
#
# PyTorch comes from pip, whose Linux builds carry CUDA and its run-time compiler. Only NVIDIA's driver is needed.
name: stylegan
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      # PyPI's build for Windows has no CUDA. There this line fails, rather than install that one, until you
      #     set PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cu130
      - torch==2.14.1+cu130; sys_platform == "win32"
      - --editable .[all]
