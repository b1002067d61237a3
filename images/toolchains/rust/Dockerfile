FROM airlock-base
RUN apt-get update && apt-get install -y --no-install-recommends cargo-web rustc-web gcc libc6-dev python3-tomli-w \
    && rm -rf /var/lib/apt/lists/*
# Trials have no network, so the crates that the exercises and their references name are vendored.
COPY crates.toml /tmp/crates/Cargo.toml
RUN cd /tmp/crates && mkdir src /.cargo && touch src/lib.rs \
    && cargo vendor /opt/crates > /tmp/config.toml && mv /tmp/config.toml /.cargo/ \
    && chmod -R a+rX /opt/crates && rm -rf /tmp/crates /root/.cargo
COPY run-tests /usr/local/bin/
