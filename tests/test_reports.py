"""What a report says first, and what its figures must be."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from support.planted import FACING, POSITION, place_units, rows

from navprobe.probes import analyse
from navprobe.probes.answer import agent_answer
from navprobe.probes.drawing.figures import analysis_charts
from navprobe.probes.drawing.score_charts import layers_chart
from navprobe.probes.statements import findings

NOISE = np.random.default_rng(0).normal(size=(4, 588, 42))
CODE = np.hstack([place_units(POSITION), FACING])
PLACE = np.arange(42) < 40


@pytest.fixture(scope="module")
def layers():
    """The last layer has gained position and lost heading. The first has kept heading."""
    controls = {"untrained": CODE + 0.5 * NOISE[0], "input": CODE + 0.5 * NOISE[1]}
    first = analyse(
        rows(CODE + NOISE[2] * np.where(PLACE, 1, 0.1)), controls, depth="quick", draws=0
    )
    last = analyse(rows(CODE + NOISE[3] * np.where(PLACE, 0.05, 1)), controls)
    last.method["layer"] = "last"
    return {"first": first, "last": last}


def test_the_answer_says_what_was_gained_what_was_not_and_what_points_the_other_way(layers):
    gained, not_gained, other_way = (each.text for each in agent_answer(layers["last"], layers))
    assert "the last layer is clearly better" in gained
    assert ("position" in gained, "heading" in gained) == (True, False)
    assert "clearly worse than one of them for heading" in not_gained
    assert "ridge regression" in not_gained
    ahead, behind = other_way.split("has no lead for")
    assert "heading (in the first layer" in ahead
    assert "position (in the first layer" in behind


def test_every_score_in_a_finding_is_in_its_figure_and_figures_suit_a_journal(layers):
    charts = analysis_charts(layers["last"], rows(CODE)) | {"layers": layers_chart(layers)}
    for finding in (*findings(layers["last"]), *agent_answer(layers["last"], layers)):
        drawn = pd.concat(charts[finding.figure].tables)
        assert set(finding.tags) <= set(drawn.get("tag", ())), finding
    for name, chart in charts.items():
        assert chart.figure.get_figwidth() in (3.5, 7.2), name
        texts = [text for text in chart.figure.findobj(Text) if text.get_text()]
        assert min(text.get_fontsize() for text in texts) >= 7, name
        assert len(chart.figure.axes) == 1 or "b" in (text.get_text() for text in texts), name
        for table in chart.tables:
            assert not table.drop(columns=["low", "high"], errors="ignore").isna().any(axis=None), (
                name
            )
