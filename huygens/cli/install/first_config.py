"""The first configuration file of a host."""

import json


def _quoted(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)  # JSON's strings are TOML's too


def _names(text: str) -> str:
    return _quoted([each.strip() for each in text.split(",") if each.strip()])


def first_config(coordinators: str, references: str | None, mode: str | None, metrics: str | None) -> str:
    return f"""\
# The same file works on every host. `huygens check-config` checks it.
# After changing coordinators or references:  systemctl reload huygens
# After any other change:                     huygens install

coordinators = {_names(coordinators)}
key_file = "/etc/huygens/key"

# Hosts whose system clock follows UTC, by chrony or PTP. They always observe. Default: the coordinators.
{f"references = {_names(references)}" if references else '# references = ["gpu-001"]'}

# "auto" uses the NIC's hardware timestamps where it has them.
# timestamping = "auto"

[clock]
# "observe" leaves the system clock alone, "chrony" feeds chronyd, and "steer" drives the clock itself.
mode = {_quoted(mode or "observe")}

[metrics]
# ":9890" lets Prometheus scrape from another host.
listen = {_quoted(metrics or "127.0.0.1:9890")}
"""
