"""How the metrics and the log show causes, symptoms and links."""

import logging
from types import SimpleNamespace

import pytest
from prometheus_client.exposition import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from huygens import FabricLink
from huygens.testing import FakeMesh
from huygensd.api.fault_metrics import FabricMetrics, incident_metric
from huygensd.api.tuning import API
from huygensd.host.status_log import log_events
from huygensd.host.tuning import HOST

ODD_GROUP = 'rack=r"1\\n{{x}},é'


def scraped(*metrics):
    text = generate_latest(SimpleNamespace(collect=lambda: metrics)).decode()
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def incidents(mesh):
    return {each.incident: each for each in mesh.client().snapshot().incidents}


def series(mesh, name="a", peers=None):
    samples = scraped(incident_metric(incidents(mesh), name, peers))
    return [{key: value for key, value in each.labels.items() if value} for each in samples]


@pytest.fixture
def mesh():
    mesh = FakeMesh(list("abcd"))
    rack = mesh.open_incident("group_down", group=ODD_GROUP, hosts=["c", "d"])
    mesh.open_incident("host_down", "c", parent=rack)
    mesh.open_incident("fabric_down", hop=["s1", "s2"], hosts=["a"])
    mesh.open_incident("fabric_down", hop=["s1", "s3"], direction="both", hosts=["a"])
    mesh.open_incident("fabric_down", switch="s4", hosts=["b"])
    return mesh


def test_each_subject_has_a_series_and_a_symptom_names_the_kind_of_its_open_cause(mesh):
    down = {"kind": "fabric_down", "network": "default"}
    assert series(mesh) == [
        {"kind": "group_down", "group": ODD_GROUP},
        down | {"hop": "s1 -> s2", "direction": "tx"},
        down | {"hop": "s1 -> s3", "direction": "both"},
        down | {"switch": "s4"},
        {"kind": "host_down", "host": "c", "parent": "group_down"},
    ]
    mesh.resolve_incident(next(iter(incidents(mesh))))
    assert {"kind": "host_down", "host": "c"} in series(mesh)


def test_a_host_of_a_large_mesh_exports_what_affects_it_or_its_neighbours(mesh):
    mesh.open_incident("network_down", network="rail0")
    kinds = [each["kind"] for each in series(mesh, "b", {"c"})]
    assert kinds == ["group_down", "fabric_down", "network_down", "host_down"]


def test_symptoms_are_left_out_before_causes(caplog):
    mesh = FakeMesh(names := [f"h{number}" for number in range(API.max_incident_series)])
    link = mesh.open_incident("fabric_down")
    for name in names[1:]:
        mesh.open_incident("path_down", "h0", peer=name, parent=link)
    mesh.open_incident("host_draining", "h1")
    kinds = [each["kind"] for each in series(mesh, "h0")]
    assert (len(kinds), kinds[:2]) == (API.max_incident_series, ["fabric_down", "host_draining"])
    with caplog.at_level(logging.INFO):
        log_events(list(incidents(mesh).values()), incidents(mesh))
    assert len(caplog.messages) == HOST.events_per_check + 1
    assert caplog.messages[-2] == "opened host_draining h1 by manual"


def test_the_log_names_each_place_and_each_cause(mesh, caplog):
    with caplog.at_level(logging.INFO):
        log_events(list(incidents(mesh).values()), incidents(mesh))
    assert [(each.levelname, each.message) for each in caplog.records] == [
        ("WARNING", f"opened group_down {ODD_GROUP}"),
        ("INFO", f"opened host_down c (caused by group_down {ODD_GROUP})"),
        ("WARNING", "opened fabric_down s1 -> s2 on default"),
        ("WARNING", "opened fabric_down s1 <-> s3 on default"),
        ("WARNING", "opened fabric_down s4 on default"),
    ]


def test_only_the_worst_links_are_exported_and_the_list_is_reused():
    def link(number, *figures):
        return FabricLink("default", ["s", f"s{number}"], ["s", f"s{number}"], [2, 1], [None, None], *figures)

    links = [link(0, 1.0), link(0, 0.5), *(link(number, 0.0, 2000) for number in range(1, 999))]
    metrics = FabricMetrics(iter([None, links, links[:1]]).__next__)
    assert metrics.collect(0) == []
    first, *others, switches, count = scraped(*metrics.collect(1))
    assert (first.labels, first.value) == ({"network": "default", "hop": "s -> s0"}, 1)
    assert (len(others), others[-1].value) == (2 * (API.max_link_series - 2), 2e-6)
    assert (switches.value, count.value) == (1000, 1000)
    assert [scraped(*metrics.collect(now_s))[-1].value for now_s in (16, 31)] == [1000, 1]
