"""Writes the dashboards: python grafana/dashboards.py [FOLDER]"""

import sys
from pathlib import Path
from typing import NamedTuple

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

Panel = stat.Panel | table.Panel | timeseries.Panel

SOURCE = style.DataSourceRef(type_val="prometheus", uid="${datasource}")
SERVER = 'instance=~"$instance"'
TOPIC = f'{SERVER}, topic=~"$topic"'
CONSUMER = f'{TOPIC}, consumer=~"$consumer"'


class Column(NamedTuple):
    title: str
    unit: str
    expr: str


def rate(metric: str, labels: str) -> str:
    return f"rate(shardgate_{metric}{{{labels}}}[$__rate_interval])"


def query(expr: str, index: int = 0) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).ref_id(chr(ord("A") + index)).expr(expr)


def number(title: str, unit: str, expr: str, colors: dict[float | None, str]) -> Panel:
    """`colors` maps the lowest value of each color to it, starting with None."""
    steps = [model.Threshold(value, color) for value, color in colors.items()]
    return (
        stat.Panel()
        .title(title)
        .unit(unit)
        .with_target(query(expr).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .span(6)
        .height(4)
    )


def graph(title: str, unit: str, about: str, lines: dict[str, str]) -> Panel:
    """`lines` maps legends to queries."""
    panel = timeseries.Panel().title(title).description(about).unit(unit).min(0).span(12).height(8)
    for index, (legend, expr) in enumerate(lines.items()):
        panel.with_target(query(expr, index).range().legend_format(legend))
    return panel.fill_opacity(8).legend(common.VizLegendOptions().show_legend(True))


def listing(title: str, about: str, *columns: Column, span: int = 24) -> Panel:
    """A row for each set of labels, sorted by the first column. An untitled column is hidden."""
    panel = table.Panel().title(title).description(about).span(span).height(8).filterable(True)
    names = {}
    for index, column in enumerate(columns):
        panel.with_target(query(column.expr, index).instant().format(PromQueryFormat.TABLE))
        names[f"Value #{chr(ord('A') + index)}" if len(columns) > 1 else "Value"] = column.title
        if column.title:
            panel.override_by_name(column.title, [model.DynamicConfigValue("unit", column.unit)])
    if columns[0].title:
        panel.sort_by([common.TableSortByFieldState().display_name(columns[0].title).desc(True)])
    hidden = {"Time": True} | {field: True for field, name in names.items() if not name}
    layout = {"excludeByName": hidden, "renameByName": names}
    return panel.transformations(
        [
            model.DataTransformerConfig("merge", options={}),
            model.DataTransformerConfig("organize", options=layout),
        ]
    )


def board(name: str, title: str, choices: dict[str, str], *panels: Panel) -> model.Dashboard:
    """`choices` maps each label that a viewer can filter by to a metric that has it."""
    siblings = dashboard.DashboardLink("shardgate").type(model.DashboardLinkType.DASHBOARDS)
    built = (
        dashboard.Dashboard(f"shardgate: {title}")
        .uid(f"shardgate-{name}")
        .tags(["shardgate"])
        .time("now-30m", "now")
        .refresh("10s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(siblings.tags(["shardgate"]).keep_time(True).include_vars(True))
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
    )
    for label, metric in choices.items():
        built.with_variable(
            dashboard.QueryVariable(label)
            .datasource(SOURCE)
            .query(f"label_values({metric}, {label})")
            .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
            .sort(model.VariableSort.ALPHABETICAL_ASC)
            .multi(True)
            .include_all(True)
            .all_value(".*")
            .current(model.VariableOption(text="All", value="$__all"))
        )
    for index, panel in enumerate(panels, 1):
        built.with_panel(panel.id(index).datasource(SOURCE))
    return built.build()


def consumers() -> model.Dashboard:
    age = f"shardgate_iterator_age_seconds{{{CONSUMER}}}"
    lag = f"shardgate_lag_records{{{CONSUMER}}}"
    headroom = f"shardgate_retention_headroom_seconds{{{CONSUMER}}}"
    lost = f"shardgate_expired_unread_records{{{CONSUMER}}}"
    unknown = f"shardgate_lag_unknown{{{CONSUMER}}}"
    each, legend = "by (consumer, kind, topic)", "{{consumer}} on {{topic}}"
    return board(
        "consumers",
        "consumers",
        dict.fromkeys(["instance", "topic", "consumer"], "shardgate_iterator_age_seconds"),
        number("Oldest unread record", "s", f"max({age})", {None: "green", 60: "orange"}),
        number("Unread records", "short", f"sum({lag})", {None: "text"}),
        number("Time until data is lost", "s", f"min({headroom})", {None: "red", 3600: "green"}),
        number("Records lost", "short", f"sum({lost})", {None: "green", 1: "red"}),
        listing(
            "Who is behind",
            "Each consumer's worst partition, and its records over all of them.",
            Column("Age", "s", f"max {each} ({age})"),
            Column("Unread", "short", f"sum {each} ({lag})"),
            Column("Time left", "s", f"min {each} ({headroom})"),
            Column("Lost", "short", f"sum {each} ({lost})"),
        ),
        graph(
            "Iterator age",
            "s",
            "How long the oldest unread record has waited. It rises while a consumer is dead.",
            {legend: f"max {each} ({age})"},
        ),
        graph("Unread records", "short", "Over all partitions.", {legend: f"sum {each} ({lag})"}),
        graph(
            "Time until data is lost",
            "s",
            "Until the oldest unread record expires. Topics that are kept for ever are left out.",
            {legend: f"min {each} ({headroom})"},
        ),
        graph("Records lost", "short", "They expired unread.", {legend: f"sum {each} ({lost})"}),
        listing(
            "Worst partitions",
            "The twenty with the oldest unread records.",
            Column("Age", "s", f"topk(20, max by (consumer, kind, topic, partition) ({age}))"),
            span=12,
        ),
        listing(
            "Lag that is not known",
            "These partitions are in none of the other panels.",
            Column("Partitions", "short", f"count by (consumer, kind, topic, reason) ({unknown})"),
            span=12,
        ),
    )


def shards() -> model.Dashboard:
    info = f"shardgate_shard_info{{{TOPIC}}}"
    is_open = f'shardgate_shard_info{{{TOPIC}, state="open"}}'
    placed = f"shardgate_partition_info{{{TOPIC}}}"
    each, legend = "by (stream, shard)", "{{stream}} {{shard}}"
    by_bytes = f"sum {each} ({rate('shard_bytes_total', TOPIC)}) / 2^20"
    by_records = f"sum {each} ({rate('shard_records_total', TOPIC)}) / 1000"
    throttles = rate("shard_throttles_total", TOPIC)
    share = {None: "green", 0.8: "red"}
    return board(
        "shards",
        "shards and resharding",
        dict.fromkeys(["instance", "topic"], "shardgate_shard_info"),
        number("Open shards", "short", f"count({is_open})", {None: "text"}),
        number("Busiest shard, by bytes", "percentunit", f"max({by_bytes})", share),
        number("Busiest shard, by records", "percentunit", f"max({by_records})", share),
        number("Throttles", "ops", f"sum({throttles})", {None: "green", 0.001: "orange"}),
        graph(
            "Bytes written, as a share of the quota",
            "percentunit",
            "A shard takes 1 MiB a second. The twenty busiest are shown.",
            {legend: f"topk(20, {by_bytes})"},
        ),
        graph(
            "Records written, as a share of the quota",
            "percentunit",
            "A shard takes 1,000 records a second. The twenty busiest are shown.",
            {legend: f"topk(20, {by_records})"},
        ),
        graph(
            "Throttles",
            "ops",
            "Reads and writes that a shard refused.",
            {legend + " {{operation}}": f"sum by (stream, shard, operation) ({throttles}) > 0"},
        ),
        graph(
            "Resharding",
            "short",
            "A split adds an open shard and a merge takes one away. Partitions never get fewer.",
            {
                "{{topic}} shards": f"count by (topic) ({is_open})",
                "{{topic}} partitions": f"count by (topic) ({placed})",
            },
        ),
        listing(
            "Lineage",
            "Each shard with the shards that it came from.",
            Column("", "", f"max by (stream, shard, state, parents) ({info})"),
            span=12,
        ),
        listing(
            "Where partitions live",
            "A shard may hold several.",
            Column("", "", f"max by (topic, partition, stream, shard) ({placed})"),
            span=12,
        ),
    )


def health() -> model.Dashboard:
    def gauge(name: str) -> str:
        return f"shardgate_{name}{{{SERVER}}}"

    def latency(quantile: float) -> str:
        buckets = rate("request_duration_seconds_bucket", SERVER)
        return f"histogram_quantile({quantile}, sum by (protocol, api, le) ({buckets})) >= 0"

    requests = rate("request_duration_seconds_count", SERVER)
    errors, calls = rate("request_errors_total", SERVER), rate("aws_calls_total", SERVER)
    free = f"min({gauge('disk_free_bytes')} / {gauge('disk_size_bytes')})"
    jumps, dropped = gauge("shard_offset_jumps_total"), gauge("dropped_series")
    api, waits = "{{protocol}} {{api}}", "Fetch and JoinGroup wait on purpose."
    return board(
        "health",
        "gateway health",
        {"instance": "shardgate_ready"},
        number("Ready", "bool_yes_no", f"min({gauge('ready')})", {None: "red", 1: "green"}),
        number("Free disk", "percentunit", free, {None: "red", 0.1: "green"}),
        number("Gaps in shards (Kinesis)", "short", f"sum({jumps})", {None: "green", 1: "red"}),
        number("Series over the cap", "short", f"sum({dropped})", {None: "green", 1: "orange"}),
        graph("Requests", "reqps", "By API.", {api: f"sum by (protocol, api) ({requests}) > 0"}),
        graph(
            "Errors",
            "ops",
            "What clients were answered, including the errors that they retry.",
            {"{{protocol}} {{error}}": f"sum by (protocol, error) ({errors})"},
        ),
        graph("Latency, median", "s", waits, {api: latency(0.5)}),
        graph("Latency, 99th percentile", "s", waits, {api: latency(0.99)}),
        graph(
            "Calls to AWS",
            "ops",
            "By outcome.",
            {"{{action}} {{outcome}}": f"sum by (action, outcome) ({calls}) > 0"},
        ),
        graph(
            "Distance from the tip (Kinesis)",
            "s",
            "How far the gateway's own reader is behind, in each stream's worst shard.",
            {"{{stream}}": f"max by (stream) ({gauge('shard_behind_seconds')})"},
        ),
        graph(
            "Stored",
            "bytes",
            "On this server's disk.",
            {"{{topic}}": f"sum by (topic) ({gauge('topic_stored_bytes')})"},
        ),
        graph(
            "Cache (Kinesis)",
            "bytes",
            "Records that have left it are read from the stream again.",
            {
                "{{instance}} used": gauge("cache_bytes"),
                "{{instance}} limit": gauge("cache_limit_bytes"),
            },
        ),
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_suffix("")
    for build in (consumers, shards, health):
        text = JSONEncoder(sort_keys=True, indent=2).encode(build())
        (folder / f"{build.__name__}.json").write_text(text + "\n")
