FROM airlock-base
COPY shop.sql /shop.sql
RUN apt-get update && apt-get install --yes --no-install-recommends postgresql && rm -rf /var/lib/apt/lists/* \
    && echo "host all shop samenet scram-sha-256" >> /etc/postgresql/15/main/pg_hba.conf \
    && pg_ctlcluster 15 main start \
    && su postgres -c "psql --set ON_ERROR_STOP=1" < /shop.sql \
    && pg_ctlcluster 15 main stop
