from botocore import exceptions

from . import TRANSIENT, Classification, holder, is_named, response

# AWS sends many of these with HTTP 400.
_CODES = {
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
# After a 200, as Bedrock sends them.
_IN_A_STREAM = {
    "internalServerException",
    "modelTimeoutException",
    "serviceUnavailableException",
    "throttlingException",
}
# DynamoDB gives one for each item. "None" is for an item that was not to blame.
_IN_A_TRANSACTION = {"None", "ProvisionedThroughputExceeded", "ThrottlingError"}
_TIMED_OUT_OR_CUT_OFF = (
    exceptions.ConnectTimeoutError,
    exceptions.ReadTimeoutError,
    exceptions.IncompleteReadError,
)


def classify(error: BaseException) -> Classification | None:
    if isinstance(error, exceptions.ClientError):
        metadata = error.response.get("ResponseMetadata", {})
        answer = response(metadata.get("HTTPStatusCode", 0), metadata.get("HTTPHeaders"))
        code = error.response.get("Error", {}).get("Code")
        reasons = {each.get("Code") for each in error.response.get("CancellationReasons", ())}
        is_throttled = bool(reasons - {"None"}) and reasons <= _IN_A_TRANSACTION
        is_listed = code in _CODES or code in _IN_A_STREAM
        return answer._replace(transient=answer.transient or is_listed or is_throttled)
    if is_named(error, "S3UploadFailedError"):  # raised without `from`
        context = error.__context__
        return Classification(False, context if str(context) in str(error) else error.__cause__)
    if is_named(error, "RetriesExceededError"):
        return holder(error, vars(error).get("last_exception"), default=False)
    if isinstance(error, _TIMED_OUT_OR_CUT_OFF):
        return TRANSIENT
    if isinstance(error, (exceptions.ConnectionError, exceptions.HTTPClientError)):
        unclear = (
            isinstance(error, exceptions.SSLError) or type(error) is exceptions.HTTPClientError
        )
        return holder(error, error.kwargs.get("error"), default=not unclear)
    return None
