"""Vendors' SDKs, each used in its ordinary way with its own retries off.

Those that are slow to install are in the `sdks` group, and only `make score` meets them.
"""

from functools import partial
from importlib.util import find_spec
from unittest import mock


def use_openai(to, stream=False):
    import openai

    client = openai.OpenAI(api_key="k", base_url=to.url, max_retries=0, timeout=to.timeout)
    list(client.chat.completions.create(model="m", messages=[], stream=stream))


def use_anthropic(to, stream=False):
    import anthropic

    client = anthropic.Anthropic(api_key="k", base_url=to.url, max_retries=0, timeout=to.timeout)
    list(client.messages.create(model="m", max_tokens=1, messages=[], stream=stream))


def use_stripe(to):
    import stripe

    options = {"max_network_retries": 0, "http_client": stripe.RequestsClient(timeout=to.timeout)}
    stripe.StripeClient("k", base_addresses={"api": to.url[:-1]}, **options).v1.balance.retrieve()


def use_twilio(to):
    from twilio.http.http_client import TwilioHttpClient
    from twilio.rest import Client

    client = Client("AC1", "k", http_client=TwilioHttpClient(timeout=to.timeout))
    client.api.base_url = to.url
    client.messages("SM1").fetch()


def use_github(to):
    import github

    assert (
        github.Github(base_url=to.url[:-1], retry=None, timeout=int(to.timeout + 1))
        .get_user("ann")
        .name
    )


def use_elasticsearch(to):
    import elasticsearch

    elasticsearch.Elasticsearch(to.url, max_retries=0, request_timeout=to.timeout).info()


async def use_elasticsearch_async(to):
    from elasticsearch import AsyncElasticsearch

    async with AsyncElasticsearch(to.url, max_retries=0, request_timeout=to.timeout) as client:
        await client.info()


def use_azure(to):
    from azure.storage.blob import BlobClient

    options = {"retry_total": 0, "read_timeout": to.timeout, "connection_timeout": to.timeout}
    BlobClient(f"{to.url}account", "box", "blob", **options).delete_blob()


def use_slack(to):
    import slack_sdk

    slack_sdk.WebClient("k", base_url=to.url, timeout=to.timeout, retry_handlers=[]).auth_test()


def use_google_api(to):
    import httplib2
    from googleapiclient.http import HttpRequest
    from googleapiclient.model import JsonModel

    HttpRequest(httplib2.Http(timeout=to.timeout), JsonModel().response, to.url).execute()


def use_google_storage(to):
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import storage

    options = {"api_endpoint": to.url[:-1]}
    client = storage.Client("project", AnonymousCredentials(), client_options=options)
    client.get_bucket("bucket", timeout=to.timeout, retry=None)


def use_gitlab(to):
    import gitlab

    gitlab.Gitlab(to.url, timeout=to.timeout).projects.get(1, obey_rate_limit=False)


def use_sendgrid(to):
    import sendgrid

    sendgrid.SendGridAPIClient("k", host=to.url[:-1]).client.scopes.get(timeout=to.timeout)


async def use_telegram(to):
    from telegram import Bot
    from telegram.request import HTTPXRequest

    request = HTTPXRequest(read_timeout=to.timeout, connect_timeout=to.timeout)
    await Bot("1:k", base_url=f"{to.url}bot", request=request).send_message(1, "hello")


def use_google_auth(to, compute_engine=False):
    from google.auth.compute_engine import Credentials as FromMetadata
    from google.auth.transport.requests import Request
    from google.oauth2.credentials import Credentials

    def request(url, **options):
        """Every request goes to our server, whichever host the credentials have in mind."""
        return Request()(to.url, **{**options, "timeout": to.timeout})

    client = {"client_id": "k", "client_secret": "k", "token_uri": to.url}
    credentials = FromMetadata() if compute_engine else Credentials(None, "k", **client)
    with mock.patch("google.auth._exponential_backoff.time"):  # its retries cannot be turned off
        credentials.refresh(request)


GOOGLE_AUTH = {
    "google.auth": use_google_auth,
    "google.auth on Compute Engine": partial(use_google_auth, compute_engine=True),
}
_ALL = {
    "telegram": use_telegram,
    "openai": use_openai,
    "stripe": use_stripe,
    "twilio": use_twilio,
    "github": use_github,
    "elasticsearch": use_elasticsearch,
    "elasticsearch async": use_elasticsearch_async,
    "azure": use_azure,
    "anthropic": use_anthropic,
    "slack_sdk": use_slack,
    "googleapiclient": use_google_api,
    "google_crc32c": use_google_storage,
    "gitlab": use_gitlab,
    "sendgrid": use_sendgrid,
}
SDKS = {
    name.replace("google_crc32c", "google.cloud"): use
    for name, use in _ALL.items()
    if find_spec(name.split()[0])
}
