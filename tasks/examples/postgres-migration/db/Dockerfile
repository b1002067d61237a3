FROM airlock-base
RUN apt-get update && apt-get install --yes --no-install-recommends postgresql && rm -rf /var/lib/apt/lists/*
COPY shop.sql /shop.sql
USER postgres
RUN echo "listen_addresses = '*'" >> /etc/postgresql/15/main/postgresql.conf \
    && echo "host all shop samenet scram-sha-256" >> /etc/postgresql/15/main/pg_hba.conf \
    && pg_ctlcluster 15 main start && psql --set ON_ERROR_STOP=1 --file /shop.sql && pg_ctlcluster 15 main stop
CMD ["/usr/lib/postgresql/15/bin/postgres", "--config-file=/etc/postgresql/15/main/postgresql.conf"]
