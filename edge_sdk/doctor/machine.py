"""The clock and the power supply."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from edge_sdk.doctor.findings import Finding
from edge_sdk.link.tls import SET_THE_CLOCK

EARLIEST_YEAR = 2026
MOST_SKEW_SECONDS = 300
SENSORS = Path("/sys/class/hwmon")
THROTTLING_CELSIUS = 80


def check_clock(server_time: float | None) -> Finding:
    says = f"It says {time.strftime('%Y-%m-%d %H:%M %Z')}"
    if time.localtime().tm_year < EARLIEST_YEAR:
        return Finding("Clock", "FAILED", f"{says}. Guesses go on, but TLS and quiet hours need it.", SET_THE_CLOCK)
    if server_time is not None and abs(skew := time.time() - server_time) > MOST_SKEW_SECONDS:
        text = f"{says}, which is {abs(skew) / 60:,.0f} minutes {'ahead of' if skew > 0 else 'behind'} the server."
        return Finding("Clock", "warning", text, SET_THE_CLOCK)
    return Finding("Clock", "ok", f"{says}. Quiet hours follow that time zone.")


def check_power() -> Iterator[Finding]:
    """Only a Raspberry Pi has these sensors."""
    for sensor in sorted(SENSORS.glob("*")):
        with suppress(OSError, ValueError):
            name = (sensor / "name").read_text().strip()
            if name == "rpi_volt" and int((sensor / "in0_lcrit_alarm").read_text()):
                advice = "Use the board's own power supply, and a powered hub for USB cameras."
                yield Finding("Power", "FAILED", "The voltage is too low, which damages SD cards.", advice)
            elif name == "rpi_volt":
                yield Finding("Power", "ok", "The voltage is high enough just now.")
            elif (
                name == "cpu_thermal"
                and (heat := int((sensor / "temp1_input").read_text()) / 1000) >= THROTTLING_CELSIUS
            ):
                yield Finding(
                    "Heat", "warning", f"At {heat:.0f} °C the processor slows down.", "Fit a fan or heat sink."
                )
