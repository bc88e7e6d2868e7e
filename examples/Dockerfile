# UNBUILT: no image has been made from this file.
#
#   docker build -f examples/Dockerfile -t outrider .
#   docker run --gpus all -p 8000:8000 outrider serve Qwen/Qwen3-8B --host 0.0.0.0
FROM nvidia/cuda:13.0.0-devel-ubuntu24.04 AS build
COPY . /source
WORKDIR /source
RUN bash -ec 'source tools/setup.sh; require_packages dpkg-dev file; set_up_program' && \
    cpack --config build/CPackConfig.cmake -G DEB

FROM nvidia/cuda:13.0.0-runtime-ubuntu24.04
COPY --from=build /source/build/package/*.deb /tmp/
RUN apt-get update && \
    apt-get install --yes --no-install-recommends ca-certificates /tmp/*.deb && \
    rm -r /tmp/*.deb /var/lib/apt/lists/*
EXPOSE 8000
ENTRYPOINT ["outrider"]
