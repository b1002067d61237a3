FROM airlock-base
RUN apt-get update && apt-get install -y --no-install-recommends gotestsum && rm -rf /var/lib/apt/lists/*
# Bookworm's Go is 1.19, which lacks the slices package. The next release's comes from the same mirror.
RUN apt-get update --print-uris | sed -n "s|^'\(.*\)/dists/bookworm/InRelease.*|deb \1 trixie main|p" > /tmp/next.list \
    && apt="apt-get -o Dir::Etc::sourcelist=/tmp/next.list -o Dir::Etc::sourceparts=-" \
    && $apt update && $apt install -y --no-install-recommends golang-1.24-go \
    && rm -rf /var/lib/apt/lists/* /tmp/next.list && ln -s /usr/lib/go-1.24/bin/* /usr/local/bin/
ENV GOCACHE=/var/cache/go GOFLAGS=-buildvcs=false GOPROXY=off GOTOOLCHAIN=local CGO_ENABLED=0
# Without this, every trial would compile the standard library.
RUN go build std && chmod -R a+rwX /var/cache/go
COPY run-tests /usr/local/bin/
