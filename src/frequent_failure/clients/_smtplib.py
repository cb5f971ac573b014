import smtplib
import ssl

from . import Classification


def classify(error: BaseException) -> Classification | None:
    if isinstance(error, smtplib.SMTPResponseException):
        # The base class itself is for the answer to QUIT, by when the mail has gone.
        is_refusal = type(error) is not smtplib.SMTPResponseException
        return Classification(error.smtp_code // 100 == 4, not_sent=is_refusal)
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return Classification(
            {code // 100 for code, _ in error.recipients.values()} == {4}, not_sent=True
        )
    if isinstance(error, smtplib.SMTPServerDisconnected):
        # A refused client certificate surfaces as a disconnect, raised without `from`.
        context = error.__context__
        return Classification(True, context if isinstance(context, ssl.SSLError) else None)
    return None
