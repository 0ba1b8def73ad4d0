import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.gateway_support import serve

TOKEN = "a-scrape-token"


def get(url, token=None, **params):
    return httpx.get(url, params=params, headers={"Authorization": f"Bearer {token}"} if token else {}, timeout=30)


def scraped_gateway(stack):
    stack.secrets["LIMNER_METRICS_TOKEN"] = TOKEN
    return serve(stack)


def families(url):
    return list(text_string_to_metric_families(get(f"{url}/metrics", TOKEN).raise_for_status().text))


def value(url, name, **labels):
    """The sum of the matching series, of which there must be one at least."""
    samples = [sample for family in families(url) for sample in family.samples if sample.name == name]
    found = [sample.value for sample in samples if labels.items() <= sample.labels.items()]
    assert found, f"no series {name} {labels}"
    return sum(found)
