import base64
import re
import sys
from types import SimpleNamespace

import jinja2
import matplotlib
import pytest

from sfv_gym.pages.drawing import NARROW, WIDE, drawing, figure_file, new_axes, picture, short
from sfv_gym.pages.rendering import number, render, share

HOSTILE = '"><script>alert(1)</script>'


@pytest.fixture
def page(tmp_path, monkeypatch):
    (tmp_path / "a_report").mkdir()
    (tmp_path / "a_report" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)

    def made(body, **context):
        (tmp_path / "a_report" / "page.html.j2").write_text(
            '{% extends "base.html.j2" %}{% import "parts.html.j2" as parts %}'
            f"{{% block title %}}A{{% endblock %}}{{% block body %}}{body}{{% endblock %}}"
        )
        return render("a_report", "page.html.j2", **context).decode()

    yield made
    sys.modules.pop("a_report", None)


def line(width, label="views"):
    figure, axes = new_axes(width, label, "lift")
    axes.plot([0, 25_000], [0, 1])
    return figure


def test_a_users_text_stays_text_in_every_part(page):
    body = """{{ x }} {{ parts.table([x, x], [[x, x], [cell, cell]]) }} {{ parts.folded(x * 9) }}
    {{ parts.download(x, x.encode()) }} {{ parts.figure(drawn, x) }}
    {% call parts.figure(drawn, x) %}{{ x }}{% endcall %}"""
    cell = SimpleNamespace(text=HOSTILE, note=HOSTILE, bold=True)
    drawn = picture(lambda width: line(width, HOSTILE + " $a^$ 日本"))
    html = page(body, x=HOSTILE, cell=cell, drawn=drawn)
    assert "<script" not in html
    assert "&lt;script&gt;" in html
    assert b"<script" not in drawn.narrow
    assert "$a^$ 日本".encode() in drawn.narrow


def test_a_download_holds_its_file(page):
    html = page("{{ parts.download('plan.csv', content) }}", content=bytes(range(256)))
    (held,) = re.findall(r'download="plan.csv" href="data:[^,]*,([^"]*)"', html)
    assert base64.b64decode(held) == bytes(range(256))


def test_a_misspelt_name_is_an_error(page):
    with pytest.raises(jinja2.UndefinedError):
        page("{{ lfit }}", lift=1)


def test_a_table_asks_room_for_whole_numbers_but_lets_sentences_wrap(page):
    def width(cell, words=()):
        html = page("{{ parts.table(['a', 'b'], [['x', cell]], words) }}", cell=cell, words=words)
        return int(re.search(r'class="table" style="font-size: (\d+)px', html)[1])

    assert width("1" * 60) - width("1" * 20) == 40
    assert width("word " * 60, [1]) == width("word " * 20, [1]) < 30


def test_a_picture_is_drawn_at_each_width_whatever_the_users_style():
    plain = picture(line)
    widths = [float(re.search(rb'width="([\d.]+)pt"', svg)[1]) for svg in plain]
    assert widths == pytest.approx([72 * NARROW, 72 * WIDE])
    assert b">20k<" in plain.narrow
    with matplotlib.rc_context({"font.size": 30}):
        assert picture(line, wide=False) == (plain.narrow, None)


def test_a_figure_is_saved_in_each_format():
    with drawing():
        figure = line(WIDE)
        assert figure_file(figure, "pdf").startswith(b"%PDF")
        assert figure_file(figure, "png").startswith(b"\x89PNG")


def test_numbers_and_names_are_shortened():
    values = [0.012345, 45.67, 99.96, 7890.4, -1e-17]
    assert [number(x) for x in values] == ["0.0123", "45.7", "100", "7,890", "0"]
    assert short("abcdefghij\nk", 8) == "abcd…j k"


def test_a_small_share_keeps_a_decimal_and_zero_has_no_sign():
    shares = [share(value) for value in (0.004, -0.0123, -0.0001, 0.254, 37.1)]
    assert shares == ["0.4%", "-1.2%", "0%", "25%", "3,710%"]


def test_an_axis_shortens_all_its_thousands_or_none():
    axes = line(WIDE).axes[0]
    assert axes.xaxis.get_major_formatter().format_ticks([0, 5e3, 1e4]) == ["0", "5k", "10k"]
