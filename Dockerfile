# docker build --target cpu -t convertkit .
# docker run --rm -v "$PWD:/work" -v convertkit-cache:/cache convertkit convert bart
#
# docker build --target serve -t convertkit-serve .
# docker run --rm -p 8080:8080 -v "$PWD/bundle:/opt/ml/model:ro" convertkit-serve serve

# Any Debian 12 image whose python3 is 3.11 or later and has venv.
ARG BASE_IMAGE=python:3.11.9-slim-bookworm

FROM ${BASE_IMAGE} AS build-serve
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/src/constraints.txt
WORKDIR /src
COPY . .
# Only what serving imports: convertkit would bring the compiler, and tokenizers a client of the Hub.
RUN python3 -m venv /opt/convertkit \
    && /opt/convertkit/bin/pip install --no-deps . tokenizers \
    && /opt/convertkit/bin/pip install --no-warn-conflicts apache-tvm-ffi numpy rich typer \
        httptools prometheus-client python-multipart starlette uvicorn uvloop \
    && /opt/convertkit/bin/pip uninstall -y pip setuptools \
    && /opt/convertkit/bin/python -c "import convertkit.cli, convertkit.serving.server, tokenizers"

# SageMaker runs `docker run IMAGE serve` with the model in /opt/ml/model, and expects the user root.
FROM ${BASE_IMAGE} AS serve
COPY --from=build-serve /opt/convertkit /opt/convertkit
ENV PATH=/opt/convertkit/bin:$PATH \
    CONVERTKIT_HOST=0.0.0.0
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true
EXPOSE 8080
# No shell stands between, so SIGTERM reaches the server.
ENTRYPOINT ["convertkit"]
CMD ["serve"]

FROM ${BASE_IMAGE} AS build-cpu
ENV PIP_NO_CACHE_DIR=1
WORKDIR /src
COPY . .
RUN python3 -m venv /opt/convertkit && /opt/convertkit/bin/pip install -c constraints.txt .
# MXNet's environment goes where convertkit looks first, and not into the volume.
RUN CONVERTKIT_CACHE=/opt/convertkit UV_NO_CACHE=1 UV_PYTHON_INSTALL_DIR=/opt/convertkit/python \
    /opt/convertkit/bin/convertkit setup

FROM build-cpu AS build-cuda
RUN /opt/convertkit/bin/pip install -c constraints.txt ".[cuda]"

FROM ${BASE_IMAGE} AS system
# gcc links the libraries and builds gluonnlp 0.10. MXNet loads libgomp and libquadmath.
# GitHub's checkout runs inside the image, and needs git and git-lfs for weights in Git LFS.
# Debian keeps only the latest build of a package, so the release is the pin.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates gcc git git-lfs libc6-dev libgomp1 libquadmath0 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --no-create-home convertkit \
    && install -d -m 1777 /cache /work
# The two folders are open to all, so that `docker run --user` works with any id.
ENV PATH=/opt/convertkit/bin:$PATH \
    HOME=/cache \
    CONVERTKIT_CACHE=/cache/convertkit \
    HF_HOME=/cache/huggingface
VOLUME /cache
WORKDIR /work
USER 1000
ENTRYPOINT ["convertkit"]
CMD ["--help"]

FROM system AS cuda
COPY --from=build-cuda /opt/convertkit /opt/convertkit
# With `--gpus all`, NVIDIA's container runtime then mounts the driver, for `verify` and `--tune`.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM system AS cpu
COPY --from=build-cpu /opt/convertkit /opt/convertkit
