# Serves a model on the CPU. It does not start without a key; docs/systems.md has the commands.

FROM rust:1.95-bookworm AS build
COPY . /source
RUN cargo install --path /source/crates/laminar --locked --root /installed

FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 laminar && install --directory --owner laminar /models
COPY --from=build /installed/bin/laminar /usr/local/bin/
USER 1000
ENV HF_HOME=/models
VOLUME /models
EXPOSE 8080
ENTRYPOINT ["laminar", "serve", "--host", "0.0.0.0"]
CMD ["HuggingFaceTB/SmolLM2-135M-Instruct"]
