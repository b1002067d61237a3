FROM airlock-base
RUN apt-get update && apt-get install -y --no-install-recommends g++ make cmake catch2 libboost-date-time-dev \
    && rm -rf /var/lib/apt/lists/*
ENV CXXFLAGS=-DEXERCISM_RUN_ALL_TESTS
# Catch's main() takes far longer to compile than any exercise.
RUN printf '#define CATCH_CONFIG_MAIN\n#include <catch2/catch.hpp>\n' \
      | g++ -std=c++17 -x c++ -c - -o /usr/local/lib/catch-main.o
COPY run-tests /usr/local/bin/
