"""The kinds of panel and variable that the dashboards are made of."""

from collections.abc import Mapping
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, text, timeseries, trend
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat
from grafana_foundation_sdk.models.text import TextMode

_SOURCE = styles.DataSourceRef(type_val="prometheus", uid="${datasource}")
_TAG = "delta-world"
_UNITS = {"share": "percentunit", "number": "none", "nats": "none", "seconds": "s", "dollars": "currencyUSD"}
_STEP_AXIS = {"unit": "none", "decimals": 0, "custom.scaleDistribution": {"type": "linear"}, "custom.axisLabel": "step"}


def board(name: str, title: str, description: str, since: str) -> dashboard.Dashboard:
    others = dashboard.DashboardLink("Delta World").type(model.DashboardLinkType.DASHBOARDS).tags([_TAG])
    return (
        dashboard.Dashboard(f"Delta World: {title}")
        .uid(f"{_TAG}-{name}")
        .description(description)
        .tags([_TAG])
        .time(f"now-{since}", "now")
        .refresh("1m")
        .link(others)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Prometheus").type("prometheus"))
    )


def variable(label: str, selector: str, *, several: bool) -> dashboard.QueryVariable:
    """A choice among a label's values."""
    choice = (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(_SOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )
    everything = model.VariableOption(text="All", value="$__all")
    return choice.multi(True).include_all(True).all_value(".*").current(everything) if several else choice


def note(markdown: str) -> text.Panel:
    return text.Panel().mode(TextMode.MARKDOWN).content(markdown).transparent(True).span(24).height(3)


def stats(title: str, about: str, queries: Mapping[str, str], unit: str, *, names_only: bool = False) -> stat.Panel:
    """A large number for each query, under its legend."""
    panel = (
        _begin(stat.Panel(), title, about, unit)
        .height(4)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .text_mode(styles.BigValueTextMode.NAME if names_only else styles.BigValueTextMode.VALUE_AND_NAME)
        .color_mode(styles.BigValueColorMode.NONE)
        .graph_mode(styles.BigValueGraphMode.NONE)
    )
    return panel.targets([target.instant() for target in _targets(queries)])


def by_time(title: str, about: str, queries: Mapping[str, str], unit: str) -> timeseries.Panel:
    return _lines(timeseries.Panel(), title, about, unit).targets([target.range() for target in _targets(queries)])


def by_step(
    title: str, about: str, query: str, unit: str, *, log: bool = False, limit: float | None = None
) -> trend.Panel:
    """A line for each value of the label `series`, against the label `step`."""
    steps = "step\\series"  # The name that the pivot gives its first column.
    panel = (
        _lines(trend.Panel(), title, about, unit, log=log)
        .with_target(_table_target(query))
        .with_transformation(_pivot("step"))
        .with_transformation(
            _change("convertFieldType", conversions=[{"targetField": steps, "destinationType": "number"}])
        )
        .with_transformation(_change("sortBy", sort=[{"field": steps}]))
        .x_field(steps)
        .span_nulls(True)
        .override_by_name(steps, [model.DynamicConfigValue(key, value) for key, value in _STEP_AXIS.items()])
    )
    if limit is not None:
        bands = [model.Threshold(None, "green"), model.Threshold(limit, "red")]
        panel.thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(bands))
        panel.thresholds_style(common.GraphThresholdsStyleConfig().mode(styles.GraphThresholdsStyleMode.DASHED))
    return panel


def ranked(panel: trend.Panel) -> trend.Panel:
    """For many lines: its legend is a table beside it, in order of their last values."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(styles.LegendDisplayMode.TABLE)
    legend.placement(styles.LegendPlacement.RIGHT).calcs(["lastNotNull"]).sort_by("Last *").sort_desc(True)
    return panel.legend(legend).span(24).height(14)


def rows(title: str, about: str, query: str, **renamed: str) -> table.Panel:
    """A row for each series, and a column for each label."""
    tidy = _change("organize", excludeByName={"Time": True}, renameByName=renamed)
    return _begin(table.Panel(), title, about, "number").with_target(_table_target(query)).with_transformation(tidy)


def grid(title: str, about: str, query: str, row_label: str) -> table.Panel:
    """A row for each value of a label, and a column for each value of the label `series`."""
    return (
        _begin(table.Panel(), title, about, "number")
        .with_target(_table_target(query))
        .with_transformation(_pivot(row_label))
        .with_transformation(_change("organize", renameByName={f"{row_label}\\series": row_label}))
    )


def _begin(panel: Any, title: str, about: str, unit: str) -> Any:
    return panel.title(title).description(about).datasource(_SOURCE).unit(_UNITS.get(unit, unit)).span(8).height(8)


def _lines(panel: Any, title: str, about: str, unit: str, *, log: bool = False) -> Any:
    legend = common.VizLegendOptions().show_legend(True).display_mode(styles.LegendDisplayMode.LIST)
    tooltip = common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI).sort(styles.SortOrder.DESCENDING)
    _begin(panel, title, about, unit).legend(legend.placement(styles.LegendPlacement.BOTTOM)).tooltip(tooltip)
    if log:
        scale = common.ScaleDistributionConfig().type(styles.ScaleDistribution.LOG).log(10)
        return panel.scale_distribution(scale).unit("sci").decimals(2)
    return panel.axis_soft_min(0).axis_soft_max(1) if unit == "share" else panel.axis_soft_min(0)


def _targets(queries: Mapping[str, str]) -> list[prometheus.Dataquery]:
    return [
        prometheus.Dataquery().ref_id(chr(ord("A") + index)).expr(query).legend_format(legend)
        for index, (legend, query) in enumerate(queries.items())
    ]


def _table_target(query: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id("A").expr(query).instant().format(PromQueryFormat.TABLE)


def _pivot(row_label: str) -> model.DataTransformerConfig:
    return _change("groupingToMatrix", rowField=row_label, columnField="series", valueField="Value", emptyValue="null")


def _change(name: str, **options: Any) -> model.DataTransformerConfig:
    return model.DataTransformerConfig(id_val=name, options=options)
