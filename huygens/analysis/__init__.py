"""Work done after the fact: audits, merged logs and aligned captures. Only `scapy_layer` is public."""
