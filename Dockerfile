# docker build --tag stylegan .
# docker run --rm --gpus all --shm-size=2g --user "$(id -u):$(id -g)" --volume "$PWD:/work" --volume stylegan-cache:/cache \
#     stylegan train --data=photos
#
# PyTorch's wheel brings CUDA, and the container runtime brings the driver, so the base needs neither.
FROM python:3.11-slim-bookworm

# g++ builds the CPU kernels on first use, for the machine that the container runs on.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*

COPY . /source
RUN pip install --no-cache-dir "/source[all]"

# The cache is open to any user, so that --user can give the files in /work to their owner on the host.
RUN useradd --uid 1000 --home-dir /cache --no-create-home stylegan \
    && install --directory --mode=1777 /cache /work
ENV HOME=/cache \
    USER=stylegan \
    DNNLIB_CACHE_DIR=/cache/dnnlib \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

USER 1000
WORKDIR /work
ENTRYPOINT ["stylegan"]
CMD ["--help"]
