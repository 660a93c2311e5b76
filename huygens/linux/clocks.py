"""Reads this host's clocks. Nothing here can set one."""

from huygens.linux import _native

raw_ns = _native.raw_ns
kernel_error_ns = _native.kernel_error_ns
withhold_clock_setting = _native.withhold_clock_setting
