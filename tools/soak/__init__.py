"""A fleet of real processes under seeded faults, with a witness that checks what must hold."""
