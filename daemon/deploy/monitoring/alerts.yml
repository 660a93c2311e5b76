# Prometheus alert rules for a Huygens mesh, scraped as job "huygens". See docs/guides/monitoring.md.
groups:
  - name: huygens
    rules:
      - record: job:huygens_incident:max
        # Many hosts export each incident. One whose view is stale may be behind.
        # The previous release exports no hop, switch, group or parent, so it cannot say which hosts a group_down explains.
        expr: |
          max by (job, kind, host, network, direction, hop, switch, group, parent) (
            huygens_incident and on (job, instance) huygens_incidents_current == 1
            unless (huygens_incident{kind="host_down"} and on (job, instance) huygens_incident{kind="group_down", group=""})
          )

      - record: job:huygens_cause:max
        # Leaves out symptoms, and the previous release's copies of incidents that another host exports with more labels.
        expr: |
          job:huygens_incident:max{parent=""}
          unless on (job, kind, host, network) job:huygens_incident:max{parent!=""}
          unless (
            job:huygens_incident:max{hop="", switch="", group=""} and on (job, kind, network, direction)
            (job:huygens_incident:max{hop!=""} or job:huygens_incident:max{switch!=""} or job:huygens_incident:max{group!=""})
          )

      - record: host:huygens_lost_with_group:max
        # It lasts a minute longer than the group_down, because a group's hosts do not all return at once.
        expr: max by (job, host) (max_over_time(job:huygens_incident:max{parent="group_down"}[1m]))

      - record: instance:huygens_host:last
        # Each target's host name. The rule reads its own last result, to keep the name while scrapes fail.
        expr: |
          max by (job, instance, host) (label_replace(huygens_info, "host", "$1", "name", "(.*)"))
          or on (job, instance) (instance:huygens_host:last and on (job, instance) up)

      - record: instance:huygens_lost_with_group:max
        expr: instance:huygens_host:last and on (job, host) host:huygens_lost_with_group:max

      - alert: HuygensDown
        expr: up{job="huygens"} == 0 unless on (job, instance) instance:huygens_lost_with_group:max
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "huygensd on {{ $labels.instance }} cannot be scraped"
          description: "Run `systemctl status huygens` there."

      - alert: HuygensHostCutOff
        # This uses the neighbours' metrics, because Prometheus may not reach the host either.
        # A neighbour that missed a daemon's goodbye counts its probes as lost, but the leader knows that it stopped.
        expr: |
          sum by (job, src) (
            rate(huygens_probes_lost_total[45s]) unless on (job, network) job:huygens_incident:max{kind="network_down"}
          ) > 0
          unless sum by (job, src) (rate(huygens_probes_received_total[45s])) > 0
          unless on (job, src) label_replace(job:huygens_incident:max{kind=~"host_left|agent_stopped"}, "src", "$1", "host", "(.*)")
          unless on (job, src) label_replace(host:huygens_lost_with_group:max, "src", "$1", "host", "(.*)")
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "No neighbour receives probes from {{ $labels.src }}"
          description: "The host is down or cut off, or its huygensd died."

      - alert: HuygensHostDown
        expr: max by (job, host) (job:huygens_cause:max{kind="host_down"}) unless host:huygens_lost_with_group:max
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.host }} is down"
          description: "Its neighbours lost it, and its kernel stopped answering. `huygens watch` has the evidence."

      - alert: HuygensGroupDown
        # It waits one scrape, in case a host of the previous release, which does not name the group, is scraped first.
        expr: job:huygens_cause:max{kind="group_down"}
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "All hosts of {{ or $labels.group \"a group\" }} are lost"
          description: "Check the power and the switch that they share. `huygens watch` lists them, and `huygens fabric` shows the links."

      - alert: HuygensHostLeft
        expr: max by (job, host) (job:huygens_incident:max{kind="host_left"})
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.host }} was shut down"
          description: "If it will not return, run `sudo huygens forget {{ $labels.host }}`."

      - alert: HuygensNetworkDown
        expr: max by (job, network) (job:huygens_incident:max{kind="network_down"})
        labels: {severity: critical}
        annotations:
          summary: "Network {{ $labels.network }} carries nothing"
          description: "Check its switches. The hosts are heard on another network, so none is declared faulty."

      - alert: HuygensFabricDown
        # It waits one scrape, as HuygensGroupDown does.
        expr: job:huygens_cause:max{kind="fabric_down"}
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: >-
            Network {{ $labels.network }} loses every packet
            {{ if $labels.hop }}on link {{ $labels.hop }}{{ if eq $labels.direction "both" }} and back{{ end }}
            {{- else if $labels.switch }}at switch {{ $labels.switch }}
            {{- else }}on some routes{{ with $labels.group }} of {{ . }}{{ end }}{{ end }}
            {{- if and $labels.direction (not $labels.hop) }}, direction {{ $labels.direction }}{{ end }}
          description: "`huygens fabric` lists the worst links first. No host is at fault: take the link or switch out of service."

      - alert: HuygensFabricDegraded
        expr: job:huygens_cause:max{kind="fabric_degraded"}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            Network {{ $labels.network }} loses packets
            {{ if $labels.hop }}on link {{ $labels.hop }}{{ if eq $labels.direction "both" }} and back{{ end }}
            {{- else if $labels.switch }}at switch {{ $labels.switch }}
            {{- else }}on some routes{{ with $labels.group }} of {{ . }}{{ end }}{{ end }}
            {{- if and $labels.direction (not $labels.hop) }}, direction {{ $labels.direction }}{{ end }}
          description: "`huygens fabric` shows the loss in each direction. No host is at fault: check the cable, the optics and the ports' error counters."

      - alert: HuygensFabricCongested
        # A job's own traffic makes queues, so only one that lasts is reported.
        expr: job:huygens_cause:max{kind="fabric_congested"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Network {{ $labels.network }} is congested
            {{ if $labels.hop }}on link {{ $labels.hop }}{{ if eq $labels.direction "both" }} and back{{ end }}
            {{- else if $labels.switch }}at switch {{ $labels.switch }}
            {{- else }}on some routes{{ with $labels.group }} of {{ . }}{{ end }}{{ end }}
            {{- if and $labels.direction (not $labels.hop) }}, direction {{ $labels.direction }}{{ end }}
          description: "`huygens fabric` shows the queue in each direction. No host is at fault: check how traffic is spread over the links."

      - alert: HuygensPartition
        # A single host that is cut off also reports a partition. HuygensHostDown covers that case.
        # So does each host of a group that is cut off. The wait is for a scrape of the others, who report the group_down.
        expr: count by (job) (huygens_incident{kind="partition"} unless on (job, instance) instance:huygens_lost_with_group:max) > 1
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "The mesh is split"
          description: "Check the network. Until the split ends, no host is declared faulty and the bridges change nothing."

      - alert: HuygensHostDegraded
        expr: max by (job, host, network, direction) (job:huygens_cause:max{kind="host_degraded"})
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} is degraded on {{ $labels.network }}, direction {{ $labels.direction }}"
          description: "`huygens check {{ $labels.host }}` shows the cause: loss, flapping, MTU or a lost network."

      - alert: HuygensHostCongested
        # A job's own traffic makes queues, so only one that lasts is reported.
        expr: max by (job, host, network, direction) (job:huygens_cause:max{kind="host_congested"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} is congested on {{ $labels.network }}, direction {{ $labels.direction }}"
          description: "The host is healthy, but its paths queue. `huygens top` shows by how much."

      - alert: HuygensNoJudge
        expr: max by (job) (huygens_incidents_current) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Failures are not being detected"
          description: "There is no leader that hears most of the hosts. Run `huygens status` on a coordinator."

      - alert: HuygensUnsynced
        expr: huygens_sync_state{state="unsynced"} == 1 unless on (job, instance) instance:huygens_lost_with_group:max
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Mesh time on {{ $labels.instance }} cannot be trusted"
          description: "Its last solution is too old, probes contradict its clock, or its bound exceeds max_bound. Run `huygens doctor` there."

      - alert: HuygensNotSynced
        expr: |
          huygens_sync_state{state="synced"} == 0 unless ignoring (state) huygens_sync_state{state="unsynced"} == 1
          unless on (job, instance) instance:huygens_lost_with_group:max
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not joined the mesh, or is in holdover"
          description: "Run `huygens doctor` there."

      - alert: HuygensProbeThreadStopped
        expr: huygens_probe_thread_up == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has stopped probing"
          description: "Restart huygensd there. Under systemd, also check why the watchdog did not restart it."

      - alert: HuygensClockNotDisciplined
        expr: huygens_clock_disciplined == 0 and ignoring (state) huygens_sync_state{state="synced"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The system clock on {{ $labels.instance }} does not follow mesh time"
          description: "Steering has stopped, or chronyd cannot be fed. `huygens status` says why."

      - alert: HuygensSystemClockOff
        expr: abs(huygens_clock_offset_seconds) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The system clock on {{ $labels.instance }} is {{ $value | humanizeDuration }} from mesh time"
          description: "Check the daemon that controls that clock. After a leap second, hosts in mode observe show this for some hours."

      - alert: HuygensUtcUnknown
        expr: |
          count by (job) (huygens_clock_bound_seconds) unless count by (job) (huygens_clock_utc_bound_seconds)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The distance between mesh time and UTC is unknown"
          description: "Hosts still agree with each other. Check chrony or PTP on the references."

      - alert: HuygensReferenceIgnored
        expr: max by (job, reference) (huygens_reference_ignored) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The clock of reference {{ $labels.reference }} seems to be wrong, and is ignored"
          description: "`huygens status` shows how far off it is. Check how that host gets its time."

      - alert: HuygensAwayFromReference
        expr: max by (job) (abs(huygens_reference_offset_seconds)) > 0.001
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Mesh time is {{ $value | humanizeDuration }} from the reference that it follows"
          description: "That clock keeps moving, or a leap second is being smeared. `huygens status` says which."

      - alert: HuygensPathLoss
        expr: |
          rate(huygens_probes_lost_total[5m])
          / (rate(huygens_probes_lost_total[5m]) + rate(huygens_probes_received_total[5m])) > 0.01
          and on (job, src) sum by (job, src) (rate(huygens_probes_received_total[45s])) > 0
          unless on (job, network) job:huygens_incident:max{kind=~"network_down|fabric_.+"}
          unless on (job, src) label_replace(host:huygens_lost_with_group:max, "src", "$1", "host", "(.*)")
          unless on (job, dst) label_replace(host:huygens_lost_with_group:max, "dst", "$1", "host", "(.*)")
        for: 6m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.src }} to {{ $labels.dst }} loses {{ $value | humanizePercentage }} on {{ $labels.network }}"
          description: "`huygens top` shows whether the lossy paths share one host."

      - alert: HuygensProblems
        # A problem of the whole mesh appears on every host, so one alert counts the hosts.
        # Hosts list their silent neighbours and uneven paths, which a lost group or a bad link explains.
        expr: count by (job) (huygens_problems > 0) unless on (job) job:huygens_incident:max{kind=~"group_down|fabric_.+"}
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} hosts list a problem"
          description: "Query huygens_problems > 0, and run `huygens status` on one of them."
