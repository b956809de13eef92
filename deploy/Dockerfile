# From the repository's root: docker build -f deploy/Dockerfile -t fanin:0.2.0 .
# Debian rather than Alpine, for which aiokafka has no wheel.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
# Without a compiler, the build would fetch Zig, which is a larger download.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
# The environment gets no pip of its own, which keeps it small.
RUN python -m venv --without-pip /opt/fanin
COPY . /source
# Optional dependencies, such as [otel].
ARG EXTRAS=""
RUN pip --python /opt/fanin/bin/python install --no-cache-dir "/source${EXTRAS}"

FROM ${BASE}
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /data fanin \
    && install -d -o fanin -g fanin -m 0700 /data
COPY --from=build /opt/fanin /opt/fanin
ENV PATH=/opt/fanin/bin:$PATH FANIN_DATA=/data PYTHONUNBUFFERED=1
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /data
EXPOSE 8080 9464
ENTRYPOINT ["fanin"]
CMD ["serve", "--host", "0.0.0.0"]
