# Any image with Python 3.11 or later and its venv module will do.
ARG BASE_IMAGE=docker.io/library/python:3.13-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /src
COPY requirements.txt requirements-dev.txt ./
RUN python3 -m venv /opt/sherpa \
 && /opt/sherpa/bin/pip install --no-cache-dir --requirement requirements.txt \
 && python3 -m venv /opt/build \
 && /opt/build/bin/pip install --no-cache-dir --constraint requirements-dev.txt hatchling
COPY pyproject.toml README.md LICENSE ./
COPY sherpa_py sherpa_py
RUN /opt/build/bin/hatchling build --target wheel \
 && /opt/sherpa/bin/pip install --no-cache-dir --no-deps dist/*.whl
# The HCL parser saves its tables beside itself, which it can't do as the image's user.
RUN /opt/sherpa/bin/python -c "import hcl2; hcl2.loads('')"

FROM ${BASE_IMAGE}
COPY --from=build /opt/sherpa /opt/sherpa
RUN mkdir -p /var/lib/sherpa && chown 10001:10001 /var/lib/sherpa
USER 10001:10001
ENV PATH=/opt/sherpa/bin:$PATH \
    STATE_DIRECTORY=/var/lib/sherpa \
    SHERPA_BIND_ADDR=0.0.0.0
VOLUME /var/lib/sherpa
EXPOSE 8000
# With TLS on the listener, set SHERPA_ADDR and SHERPA_CLIENT_CA_PATH for this check.
HEALTHCHECK --interval=15s --timeout=10s --start-period=15s \
  CMD sherpa system health --addr "${SHERPA_ADDR:-http://127.0.0.1:${SHERPA_BIND_PORT:-8000}}" || exit 1
ENTRYPOINT ["sherpa"]
CMD ["server"]
