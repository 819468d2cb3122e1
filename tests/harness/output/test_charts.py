from support.experiments import make_experiment

from roadword.harness.output.charts import lay_out_chart
from roadword.harness.output.comparison import Comparison
from roadword.harness.output.metric_formats import REGRET


def test_bars_start_at_zero_and_whiskers_use_a_common_axis():
    experiment = make_experiment({"none": [40, 40], "paper": [10, 10], "oracle": [0, 0]})
    chart = lay_out_chart(Comparison(experiment), REGRET)
    assert [row.bar for row in chart.rows] == [100, 25, 0]
    assert [row.whisker and row.whisker.middle for row in chart.rows] == [100, None, 0]
    assert chart.zero == 25
