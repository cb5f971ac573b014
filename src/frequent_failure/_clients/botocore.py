from botocore import exceptions

from . import TRANSIENT, Reading, response, wrapper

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


def read(error: BaseException) -> Reading | None:
    if isinstance(error, exceptions.ClientError):
        metadata = error.response.get("ResponseMetadata", {})
        reading = response(metadata.get("HTTPStatusCode", 0), metadata.get("HTTPHeaders"))
        throttled = error.response.get("Error", {}).get("Code") in _THROTTLED_OR_TIMED_OUT
        return reading._replace(transient=reading.transient or throttled)
    if isinstance(error, _TIMED_OUT_OR_CUT_OFF):
        return TRANSIENT
    if isinstance(error, (exceptions.ConnectionError, exceptions.HTTPClientError)):
        unclear = (
            isinstance(error, exceptions.SSLError) or type(error) is exceptions.HTTPClientError
        )
        return wrapper(error, error.kwargs.get("error"), alone=not unclear)
    return None
