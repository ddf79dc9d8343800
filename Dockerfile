ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/smc \
    && /opt/smc/bin/pip install --no-cache-dir --constraint constraints.txt . \
    && /opt/smc/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
COPY --from=build /opt/smc /opt/smc
ENV PATH=/opt/smc/bin:$PATH \
    SMC_HOST=0.0.0.0 \
    SMC_DATA_DIR=/data \
    SMC_CACHE_DIR=/var/cache/smc \
    MPLCONFIGDIR=/dev/shm/matplotlib
# Any user id may write to /data and /dev/shm, also under a read-only root.
RUN useradd --uid 10001 --create-home smc \
    && install -d -o smc -g smc /var/cache/smc \
    && install -d -o smc -g smc -m 1777 /data
USER 10001
WORKDIR /data
# The cache stays writable: on a processor unlike this one, the first start compiles again.
RUN python -c "import smc_engine; smc_engine.load_kernels()"

VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
    CMD ["python", "-c", "import http.client as h, os; p = os.environ.get('SMC_PORT', ''); c = h.HTTPConnection('127.0.0.1', int(p) if p.isdecimal() else 8000); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["smc"]
CMD ["serve"]
