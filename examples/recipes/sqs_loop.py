import requests
import sentry_sdk

from frequent_failure import attempt, transient

MAX_RECEIVE_COUNT = 4  # as in the queue's redrive policy


@attempt(lambda message: message["Attributes"]["ApproximateReceiveCount"], of=MAX_RECEIVE_COUNT)
@transient
def handle(message):
    requests.get(message["Body"], timeout=5).raise_for_status()


def poll(sqs, queue_url):
    reply = sqs.receive_message(QueueUrl=queue_url, AttributeNames=["ApproximateReceiveCount"])
    for message in reply.get("Messages", []):
        try:
            handle(message)
            sqs.delete_message(QueueUrl=queue_url, ReceiptHandle=message["ReceiptHandle"])
        except Exception:
            sentry_sdk.capture_exception()
