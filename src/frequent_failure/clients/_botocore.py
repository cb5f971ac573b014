from botocore import exceptions

from . import TRANSIENT, Classification, holder, is_named, response

# AWS sends many of these with HTTP 400.
_THROTTLED = {
    "BandwidthLimitExceeded",
    "EC2ThrottledException",
    "LimitExceededException",
    "PriorRequestNotComplete",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "SlowDown",
    "ThrottledException",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
}
_PASSING = {
    "IDPCommunicationError",
    "RequestTimeout",
    "RequestTimeoutException",
    "TransactionInProgressException",  # an earlier request may yet take effect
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


def classify(error: BaseException) -> Classification | None:
    if isinstance(error, exceptions.ClientError):
        metadata = error.response.get("ResponseMetadata", {})
        answer = response(metadata.get("HTTPStatusCode", 0), metadata.get("HTTPHeaders"))
        code = error.response.get("Error", {}).get("Code")
        reasons = {each.get("Code") for each in error.response.get("CancellationReasons", ())}
        is_cancelled = bool(reasons - {"None"}) and reasons <= _IN_A_TRANSACTION
        if is_cancelled or code in _THROTTLED:
            return answer._replace(transient=True, not_sent=True)
        return answer._replace(transient=answer.transient or code in _PASSING | _IN_A_STREAM)
    if is_named(error, "S3UploadFailedError"):  # raised without `from`
        context = error.__context__
        return Classification(False, context if str(context) in str(error) else error.__cause__)
    if is_named(error, "RetriesExceededError"):
        return holder(error, vars(error).get("last_exception"), default=False)
    if isinstance(error, exceptions.IncompleteReadError):
        return TRANSIENT
    if isinstance(error, (exceptions.ConnectionError, exceptions.HTTPClientError)):
        unclear = (
            isinstance(error, exceptions.SSLError) or type(error) is exceptions.HTTPClientError
        )
        return holder(error, error.kwargs.get("error"), default=not unclear)
    return None
