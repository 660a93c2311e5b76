"""Prints the Grafana dashboard, built with Grafana's own SDK so that it follows the schema: make dashboard"""

from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, statetimeline, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model

SOURCE = model.DataSourceRef("prometheus", "${datasource}")
JOB = 'job="$job"'
HOSTS = f'{JOB}, instance=~"$instance"'
CURRENT = f"huygens_incidents_current{{{JOB}}} == 1"
SYNCED = f'sum(huygens_sync_state{{{HOSTS}, state="synced"}})'
PATH, HOP = "{{src}} to {{dst}} ({{network}})", "{{hop}} on {{network}}"
NO_SWITCH = "Links between switches, in one direction. Empty if no switch answers a trace."


def of_hosts(name: str) -> str:
    return f"huygens_{name}{{{HOSTS}}}"


def rate(name: str, function: str = "rate") -> str:
    return f"{function}({of_hosts(name)}[$__rate_interval])"


def current(name: str, labels: str = "") -> str:
    """From the hosts whose incident log is up to date."""
    return f"huygens_{name}{{{JOB}{labels and ', '}{labels}}} and on (instance) {CURRENT}"


def fixed(colour: str) -> dashboard.FieldColor:
    return dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color(colour)


def fill(panel: Any, title: str, about: str, queries: dict[str, str], width: int, height: int) -> Any:
    """`queries` has each one's legend, and its expression."""
    for letter, (legend, expression) in zip("ABC", queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(letter).expr(expression).legend_format(legend)
        panel.with_target(query.instant() if isinstance(panel, stat.Panel) else query)
    return panel.title(title).description(about).datasource(SOURCE).span(width).height(height)


def figure(
    title: str, about: str, query: str, unit: str = "none", *, colour: str = "", above: int = 0
) -> Any:
    """It takes the colour when it is above that value."""
    panel = stat.Panel().unit(unit).no_value("unknown").graph_mode(options.BigValueGraphMode.NONE)
    steps = [model.Threshold(None, "text"), *[model.Threshold(above + 1, colour)] * bool(colour)]
    panel.thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return fill(panel, title, about, {"": query}, 3, 4)


def incidents(title: str, about: str, kinds: str, colour: str, by: str = "host") -> Any:
    """Without `by`, each incident counts."""
    found = current("incident", f'kind=~"{kinds}"')
    count = f"count(max by ({by}) ({found}))" if by else f"max(count by (instance) ({found}))"
    return figure(title, about, f"{count} or 0 * max({CURRENT})", colour=colour)


def graph(title: str, about: str, queries: dict[str, str], unit: str = "none", width: int = 8) -> Any:
    panel = timeseries.Panel().unit(unit).show_points(options.VisibilityMode.NEVER).line_width(1)
    panel.legend(common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM))
    panel.tooltip(
        common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI).sort(options.SortOrder.DESCENDING)
    )
    if unit != "s":
        panel.min(0).axis_soft_max(0.01 if unit == "percentunit" else 1)
    if unit == "none":
        panel.decimals(0)
    return fill(panel, title, about, queries, width, 8)


def logarithmic(title: str, about: str, queries: dict[str, str]) -> Any:
    scale = common.ScaleDistributionConfig().type(options.ScaleDistribution.LOG).log(10)
    return graph(title, about, queries, "s").scale_distribution(scale)


def timeline() -> Any:
    def painted(colour: str) -> list[model.DynamicConfigValue]:
        return [model.DynamicConfigValue("color", fixed(colour).build())]

    panel = statetimeline.Panel().color_scheme(fixed("yellow")).show_value(options.VisibilityMode.NEVER)
    panel.legend(common.VizLegendOptions().show_legend(False))
    panel.override_by_regexp("/^(host_down|group_down|network_down|fabric_down|partition).*/", painted("red"))
    panel.override_by_regexp("/^(host_left|host_congested|fabric_congested).*/", painted("blue"))
    panel.override_by_query("B", painted("gray"))
    queries = {}
    for labels, parent in (
        ("kind host peer hop switch group network direction".split(), 'parent=""'),  # noqa: SIM905
        ("parent kind host peer network".split(), 'parent!=""'),  # noqa: SIM905
    ):
        legend = " ".join("{{" + each + "}}" for each in labels)
        queries[legend] = f"max by ({', '.join(labels)}) ({current('incident', parent)})"
    about = "A symptom is grey, and begins with the kind of its cause."
    return fill(panel, "Open incidents", about, queries, 24, 6)


def figures() -> list[Any]:
    error, bound, utc = (of_hosts(f"clock_{each}_seconds") for each in ("error", "bound", "utc_bound"))
    timescales = f"count(count by (timescale) ({of_hosts('timescale_info')}))"
    return [
        figure("Hosts", "Members of the mesh.", f"max({of_hosts('mesh_hosts')})"),
        figure("Synced", "Hosts that are synced.", SYNCED),
        figure(
            "Not synced",
            "Hosts that are starting, in holdover or unsynced, or cannot be scraped.",
            f"count(up{{{HOSTS}}}) - {SYNCED}",
            colour="red",
        ),
        figure(
            "With problems",
            "Hosts on which `huygens status` lists a problem.",
            f"sum({of_hosts('problems')} > bool 0)",
            colour="red",
        ),
        figure(
            "Timescales", "Only hosts on one timescale can compare times.", timescales, colour="red", above=1
        ),
        figure("Median error", "One standard deviation from mesh time.", f"quantile(0.5, {error})", "s"),
        figure("Widest bound", "The guaranteed limit on the distance from mesh time.", f"max({bound})", "s"),
        figure("Widest UTC bound", "Unknown while no reference is synchronised.", f"max({utc})", "s"),
        incidents("Networks down", "Networks that carry nothing.", "network_down", "red", "network"),
        incidents("Fabric faults", "Run `huygens fabric`.", "fabric_down|fabric_degraded", "red", ""),
        incidents("Fabric congested", "Run `huygens fabric`.", "fabric_congested", "blue", ""),
        incidents("Groups down", "Racks whose hosts were all lost together.", "group_down", "red", "group"),
        incidents("Hosts down", "Hosts that were lost without warning.", "host_down", "red"),
        incidents("Hosts degraded", "Hosts that lose packets, or a network.", "host_degraded", "yellow"),
        incidents("Hosts congested", "Hosts whose paths queue. They are healthy.", "host_congested", "blue"),
        incidents("Hosts that left", "Hosts that were shut down cleanly.", "host_left", "blue"),
    ]


def graphs() -> list[Any]:
    bounds = {each: f"max({of_hosts(f'clock_{each}_seconds')})" for each in ("error", "bound", "utc_bound")}
    offsets = {"{{instance}}": f"topk(10, abs({of_hosts('clock_offset_seconds')}))"}
    buckets = f"sum by (le) ({rate('one_way_delay_seconds_bucket')})"
    delays = {f"p{100 * each:g}": f"histogram_quantile({each}, {buckets})" for each in (0.5, 0.99, 0.999)}
    lost, received = rate("probes_lost_total"), rate("probes_received_total")
    link_loss, link_queue = (
        {HOP: f"topk(10, max by (network, hop) ({current(f'fabric_link_{each}')}))"}
        for each in ("loss_ratio", "queue_seconds")
    )
    fabric = {each: f"max(huygens_fabric_{each}{{{JOB}}})" for each in ("links", "switches")}
    steps = {
        "by huygensd": f"sum({rate('clock_own_steps_total', 'increase')})",
        "by other programs": f"sum({rate('clock_steps_total', 'increase')})",
    }
    modes = {"{{mode}}, {{timestamping}}": f"count by (mode, timestamping) ({of_hosts('info')})"}
    rejected = {"{{reason}}": f"sum by (reason) ({rate('packets_rejected_total')})"}
    return [
        graph("Hosts by state", "", {"{{state}}": f"sum by (state) ({of_hosts('sync_state')})"}),
        logarithmic("Error and bounds", "The values of the worst host.", bounds),
        graph("System clocks furthest from mesh time", "The ten largest offsets.", offsets, "s"),
        logarithmic("One-way delay", "Over all paths into the chosen hosts.", delays),
        logarithmic(
            "Slowest paths",
            "The ten highest p99.",
            {PATH: f"topk(10, {of_hosts('path_delay_p99_seconds')} > 0)"},
        ),
        graph(
            "Lossiest paths",
            "The ten highest shares of probes lost.",
            {PATH: f"topk(10, {lost} / ({lost} + {received} > 0))"},
            "percentunit",
        ),
        graph("Lossiest fabric links", NO_SWITCH, link_loss, "percentunit"),
        graph("Longest fabric queues", NO_SWITCH, link_queue, "s"),
        graph("Known fabric", "Each direction of a link counts once.", fabric),
        graph("Links by state", "", {"{{state}}": f"sum by (state) ({of_hosts('links')})"}, width=6),
        graph("Steps of system clocks", "", steps, width=6),
        graph("Modes and timestamps", "", modes, width=6),
        graph("Rejected packets", "A few unknown_session after a restart are normal.", rejected, "pps", 6),
    ]


def variable(name: str, selector: str) -> dashboard.QueryVariable:
    made = dashboard.QueryVariable(name).datasource(SOURCE).query(f"label_values({selector}, {name})")
    return made.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED).sort(model.VariableSort.ALPHABETICAL_ASC)


def build() -> model.Dashboard:
    board = (
        dashboard.Dashboard("Huygens").uid("huygens").tags(["huygens"]).refresh("30s").time("now-1h", "now")
    )
    board.tooltip(model.DashboardCursorSync.CROSSHAIR)
    board.with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
    board.with_variable(variable("job", "huygens_info"))
    hosts = variable("instance", f"huygens_info{{{JOB}}}").multi(True).include_all(True).all_value(".*")
    board.with_variable(hosts.current(model.VariableOption(text="All", value="$__all")))
    for number, panel in enumerate([*figures(), timeline(), *graphs()], 1):
        board.with_panel(panel.id(number))
    return board.build()


if __name__ == "__main__":
    print(JSONEncoder(sort_keys=True).encode(build()))
