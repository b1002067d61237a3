FROM airlock-base
RUN apt-get update && apt-get install -y --no-install-recommends nodejs jest node-babel7 \
    && rm -rf /var/lib/apt/lists/*
COPY junit-reporter.js /usr/local/lib/
COPY run-tests /usr/local/bin/
