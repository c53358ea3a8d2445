"""Keys, certificates, logins and rates: who may talk to the server, and how much."""
