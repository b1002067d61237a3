FROM airlock-base
# The JDK's package scripts need the folder for manual pages.
RUN mkdir -p /usr/share/man/man1 && apt-get update \
    && apt-get install -y --no-install-recommends default-jdk-headless junit5 libassertj-core-java \
    && rm -rf /var/lib/apt/lists/*
COPY run-tests /usr/local/bin/
