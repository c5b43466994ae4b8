# Both images, from a plain clone:
#   docker build -f Containerfile --target tminus -t localhost/tminus:0.2.0 .
#   docker build -f Containerfile --target tminus-operator -t localhost/tminus-operator:0.2.0 .
# `make images` compiles on the host instead and sets PROGRAMS=prebuilt, so it pulls no image.
# /programs/libraries is empty, unless the programs are the debug ones that CI uses.
ARG PROGRAMS=compiled

FROM rust:1.95-bookworm AS compiled
WORKDIR /src
COPY . .
RUN make programs PROGRAMS_DIR=/programs

FROM scratch AS prebuilt
COPY . /programs

FROM ${PROGRAMS} AS programs

FROM scratch AS tminus-operator
COPY --from=programs /programs/libraries /
COPY --from=programs /programs/tminus-operator /usr/bin/
ENV PATH=/usr/bin
USER 65532:65532
ENTRYPOINT ["/usr/bin/tminus-operator"]

FROM scratch AS tminus
COPY --from=programs /programs/libraries /
COPY --from=programs /programs/tminus /usr/bin/
COPY --from=programs --chown=65532:65532 /programs/data /data
ENV PATH=/usr/bin
USER 65532:65532
EXPOSE 8080 8081 9876 10909 10911
ENTRYPOINT ["/usr/bin/tminus"]
CMD ["serve", "--host", "0.0.0.0", "--data-dir", "/data"]
