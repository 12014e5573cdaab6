from html.parser import HTMLParser

from edgecc.report.html import render_page
from tests.support.reports import sample_report


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(render_page(report))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_names_from_the_model_stay_text_and_nothing_is_fetched():
    name = '<script src="a.js"></script>'
    page = Page(sample_report(changes=[{"technique": "cp", "kind": "form", "where": name, "what": "", "damage": 0}]))
    assert name in page.text
    assert not [tag for tag, attributes in page.tags if tag in ("script", "link") or "src" in attributes]


def test_every_trade_off_is_plotted_inside_the_chart_in_order():
    figures = [(12, 7.5), (70, -0.1), (30, 0.5)]
    points = [{"latency_ms": ms, "size_bytes": 1, "drop": drop, "built": False} for ms, drop in figures]
    circles = [attributes for tag, attributes in Page(sample_report(trade_offs=points)).tags if tag == "circle"]
    across, down = ([float(circle[key]) for circle in circles] for key in ("cx", "cy"))
    assert 60 < across[0] < across[1] < across[2] <= 780
    assert 20 <= down[0] < down[1] < down[2] <= 260
