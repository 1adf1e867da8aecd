ARG BASE=python:3.13-slim

FROM ${BASE} AS build
COPY pyproject.toml README.md LICENSE /source/
COPY versus_proxy /source/versus_proxy
RUN python3 -m venv /opt/versus-proxy && /opt/versus-proxy/bin/pip install --no-cache-dir /source

FROM ${BASE}
RUN useradd --uid 10001 --create-home versus && install -d -o versus -g versus /state /recordings
COPY --from=build /opt/versus-proxy /opt/versus-proxy
ENV PATH=/opt/versus-proxy/bin:$PATH \
    VERSUS_HOST=0.0.0.0 \
    VERSUS_PORT=11435 \
    VERSUS_STATE_DIR=/state \
    VERSUS_UPSTREAM=http://host.docker.internal:11434
USER 10001
VOLUME /state
EXPOSE 11435
HEALTHCHECK --interval=30s --timeout=5s --start-period=5s \
    CMD ["python3", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', os.environ['VERSUS_PORT']); c.request('GET', '/versus/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["versus-proxy"]
CMD ["serve"]
