"""The sockets and processes around the rounds: brokers, HTTPS, ingest and logs."""
