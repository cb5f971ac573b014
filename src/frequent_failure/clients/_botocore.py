from botocore import exceptions

from . import TRANSIENT, Classification, holder, response

# AWS sends many of these with HTTP 400.
_THROTTLED_OR_TIMED_OUT = {
    "BandwidthLimitExceeded",
    "EC2ThrottledException",
    "LimitExceededException",
    "PriorRequestNotComplete",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "RequestTimeout",
    "RequestTimeoutException",
    "SlowDown",
    "ThrottledException",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
    "TransactionInProgressException",
}
_TIMED_OUT_OR_CUT_OFF = (
    exceptions.ConnectTimeoutError,
    exceptions.ReadTimeoutError,
    exceptions.IncompleteReadError,
)


def classify(error: BaseException) -> Classification | None:
    if isinstance(error, exceptions.ClientError):
        metadata = error.response.get("ResponseMetadata", {})
        answer = response(metadata.get("HTTPStatusCode", 0), metadata.get("HTTPHeaders"))
        throttled = error.response.get("Error", {}).get("Code") in _THROTTLED_OR_TIMED_OUT
        return answer._replace(transient=answer.transient or throttled)
    if isinstance(error, _TIMED_OUT_OR_CUT_OFF):
        return TRANSIENT
    if isinstance(error, (exceptions.ConnectionError, exceptions.HTTPClientError)):
        unclear = (
            isinstance(error, exceptions.SSLError) or type(error) is exceptions.HTTPClientError
        )
        return holder(error, error.kwargs.get("error"), default=not unclear)
    return None
