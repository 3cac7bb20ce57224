import pytest

from rlverdict.report import plan_charts
from tests.report.examples import HOSTILE, analysed, with_everything, with_facts


@pytest.fixture(scope="session")
def hostile():
    """A result with every section and a hostile name everywhere, its analysis and its charts."""
    result = with_everything(HOSTILE, env=HOSTILE[1] + HOSTILE[0])
    result = with_facts(result, name=HOSTILE[0], description=HOSTILE[0] + "\ud800")
    analysis = analysed(result)
    return result, analysis, plan_charts(result, analysis)
