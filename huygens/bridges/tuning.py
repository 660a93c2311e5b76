"""The bridges' timers."""

PASS_EVERY_S = 2.0  # each pass renews the Lease
MIN_PASS_GAP_S = 0.1  # so that a burst of events takes few passes
SNAPSHOT_EVERY_S = 15.0  # a host that joins causes no event
LIST_EVERY_S = 15.0  # for Slurm, which has no watch, and for Kubernetes while a watch fails
RECORD_EVERY_S = 10.0  # the record of a large cluster has hundreds of kilobytes

SLURM_TIMEOUT_S = 30  # three times Slurm's default MessageTimeout

LEASE_DURATION_S = 10
LEASE_RENEW_AFTER_S = 1.5  # less than a pass
API_TIMEOUT_S = 4  # much shorter than the Lease's duration
API_LIST_TIMEOUT_S = 60  # the API server's own default limit
WATCH_S = 60  # a connection that died silently is replaced after about this long
MIN_WATCH_GAP_S = 1.0  # in case a proxy ends each watch at once
MAX_RETRY_AFTER_S = 300  # one wrong header must not stop the bridge for good
