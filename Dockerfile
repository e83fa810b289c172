FROM node:22-bookworm-slim AS node

FROM python:3.11-slim-bookworm AS build
# The wheel's build compiles the page.
COPY --from=node /usr/local/ /opt/node/
ENV PATH=/opt/node/bin:$PATH
COPY . /src
RUN python -m venv --without-pip /opt/xpu-extender
RUN python -m pip --python /opt/xpu-extender/bin/python install --no-cache-dir /src

FROM python:3.11-slim-bookworm
COPY --from=build /opt/xpu-extender /opt/xpu-extender
ENV PATH=/opt/xpu-extender/bin:$PATH
USER 65532:65532
ENTRYPOINT ["xpu-extender"]
CMD ["--help"]
