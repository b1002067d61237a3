FROM airlock-base
# Bookworm's own Go is 1.19, which lacks the slices package.
RUN grep -hs '^deb .* bookworm ' /etc/apt/sources.list /etc/apt/sources.list.d/*.list | head -1 \
      | sed 's/ bookworm / bookworm-backports /' > /etc/apt/sources.list.d/backports.list \
    && apt-get update && apt-get install -y --no-install-recommends golang-1.23-go gotestsum \
    && rm -rf /var/lib/apt/lists/* && ln -s /usr/lib/go-1.23/bin/* /usr/local/bin/
ENV GOCACHE=/var/cache/go GOFLAGS=-buildvcs=false GOPROXY=off GOTOOLCHAIN=local CGO_ENABLED=0
# Without this, every trial would compile the standard library.
RUN go build std && chmod -R a+rwX /var/cache/go
COPY run-tests /usr/local/bin/
