"""The named formats of text logs. Each says where a line's own stamp is."""

import re
from typing import NamedTuple

from huygens.analysis.logs.stamps import CLOCK, CTIME, DATED, SYSLOG, WITH_YEAR, stamp_pattern

_LABELS = (
    r"\[(?![^]]*\d:\d\d)(?:[A-Za-z][^]]{0,150}|[\d,]{1,9})\](?:<std\w+>)?:? ?",  # torchrun's `[rank3]:`
    r" {0,6}\d{1,6}: ",  # srun's ` 3: `
    r"\([\w:.,= -]{0,80}pid=[^)]{1,40}\) ",  # Ray's and vLLM's `(Worker pid=7) `
    r"(?=[\w.-]{0,62}[a-zA-Z])\w[\w.-]{0,62} +\| ",  # docker compose's `web-1  | `
    r"(?:[A-Za-z][A-Za-z.-]{0,40}\d[\w.-]{0,60}|\d{1,3}(?:\.\d{1,3}){3}): ",  # pdsh's `gpu-001: `
    r" (?=\[)",  # Megatron indents its stamp
)
LABELS = f"(?:{'|'.join(_LABELS)}){{0,5}}?"
_LEVELS = "TRACE|DEBUG|INFO|NOTICE|WARNING|WARN|ERROR|CRITICAL|FATAL|SEVERE|PANIC"
_OPEN = r"""[\["'<(]?"""
_KEY = r"@?(?:t|ts|time|timestamp)"
# What a logger writes beside a stamp, and a message with a date in it hardly does.
LEVEL_BEFORE = re.compile(rf"\b(?:{_LEVELS})\b|\[(?:{_LEVELS.lower()})\]|^[DIWEF], \[")
LEVEL_AFTER = re.compile(
    rf"(?:[^\w]{{1,5}}[\w.]{{1,40}})??[^\w]{{1,8}}(?:{_LEVELS})\b|: [IWEF] |\] ?\[(?:{_LEVELS.lower()})\]"
)


class Format(NamedTuple):
    name: str
    pattern: str  # which ends with the stamp
    is_distinct: bool = False  # no line of a message looks like it
    zone: str = ""  # which the format prescribes

    def compiled(self) -> re.Pattern[str]:
        return re.compile(LABELS + self.pattern, re.ASCII)


_KLOG = stamp_pattern(rf"(?:\d{{8}}|\d{{3,4}}) {CLOCK}", "")
_THREAD = r"\[(?![^]]*\d:\d\d)(?:[^][]|\[\w*\]){1,80}\]:? "
_LEVEL = rf"(?:(?i:{_LEVELS})\b[ :|\t-]{{1,8}}(?:{_THREAD})??|[DIWEF], )"
FORMATS = (
    Format("quickfix", stamp_pattern(WITH_YEAR, "") + "(?= ?: 8=FIX)", is_distinct=True, zone="UTC"),
    Format("time-first", _OPEN + DATED),
    Format("level-first", _LEVEL + _OPEN + DATED),
    Format("absl", f"[IWEF]0000 00:00:{DATED}", is_distinct=True),
    Format("klog", rf"\[?[IWEFVC](?!0000){_KLOG}", is_distinct=True),
    Format("vllm", rf"(?:{_LEVELS}) " + stamp_pattern(rf"\d\d-\d\d {CLOCK}", ""), is_distinct=True),
    Format("nemo", rf"\[NeMo [A-Z] {DATED}", is_distinct=True),
    Format("ctime", _OPEN + CTIME),
    Format("syslog", rf"(?:<\d{{1,3}}>)?{SYSLOG}(?= )"),
    Format("rfc5424", rf"<\d{{1,3}}>1? ?{DATED}", is_distinct=True),
    Format("access", r"(?:[\w.:%-]+,? ){1,4}- [^\[]{1,64} \[" + stamp_pattern(WITH_YEAR), is_distinct=True),
    Format("fix", r"8=FIXT?\.[^\n]{0,500}?(?:[\x01|;]|\^A)52=" + stamp_pattern(WITH_YEAR, "Z?"), zone="UTC"),
    Format("logfmt", rf"""(?:[\w.@-]+=(?:"(?:[^"\\]|\\.)*+"|[^ "]*+) ){{0,20}}?{_KEY}="?{DATED}"""),
    Format("auditd", rf"(?:node=\S+ )?type=\w+ msg=audit\({DATED}", is_distinct=True),
    Format("mysql-slow", f"# Time: {DATED}", is_distinct=True),
    Format("redis", rf"\d{{1,7}}:[MSCX] {DATED}", is_distinct=True),
)
# Logs whose times cannot be placed, and why.
UNDATED = {
    re.compile(LABELS + r"(?:(?:<\d>|\w+ *:\w+ *: )?\[ *\d{1,8}\.\d{6}\]|\d+,\d+,\d+,[-c+];)"): (
        "its times are seconds since boot, with no date, as dmesg prints them. "
        "Export the kernel's log with: journalctl -k -o json"
    ),
    re.compile(LABELS + rf"{_LEVEL}?{_OPEN}{CLOCK}:\d\d"): "its times have no date. Let the program log one",
}
