"""What the witness does, for the scenarios that run Python."""

import os
import time


def note(**fields):
    fields = {"nanos": time.time_ns(), **os.environ, **fields}
    with open("/shared/starts", "a") as starts:
        starts.write("\t".join(f"{key}={value}" for key, value in fields.items()) + "\n")


def stays():
    return "STAY" in os.environ and not os.path.exists("/shared/exit/all")
