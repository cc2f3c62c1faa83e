//! Sorts transport errors by type: can trying again help, and might the request have run?

use std::error::Error as StdError;
use std::{io, iter};

use hyper_util::client::legacy::Error as ClientError;
use paceline_core::{Class, Verdict};
use rustls::AlertDescription as Alert;

use super::{Error, ErrorKind};

type Cause<'a> = &'a (dyn StdError + 'static);

/// Ends the walk along a chain of causes that loops. Real chains have about five.
const MAX_CAUSES: usize = 32;

/// Only proof counts: an error that is not recognised may have come after the request ran.
pub(super) fn sort(error: Cause<'_>, has_host: bool, upload_began: bool) -> (ErrorKind, Verdict) {
    let mut sorted = (ErrorKind::Broken, Verdict::new(Class::Transient));
    for cause in iter::successors(Some(error), |cause| beneath(*cause)).take(MAX_CAUSES) {
        if let Some(inner) = cause.downcast_ref::<Error>() {
            // Another line owns the retries, and its last error says nothing of earlier attempts.
            let mut verdict = Verdict::new(Class::Permanent);
            verdict.may_have_run = inner.outcome().may_have_run;
            return (inner.kind(), verdict);
        } else if is_bad_certificate(cause) {
            return (ErrorKind::Certificate, Verdict::new(Class::Permanent).never_ran());
        } else if cause.is::<ClientError>() && cause.source().is_none() && !has_host {
            // The client had nowhere to connect to, which no server is to blame for.
            return (ErrorKind::Connect, Verdict::new(Class::Permanent).never_ran());
        } else if sorted.0 == ErrorKind::Connect && is_out_of_descriptors(cause) {
            // The fault is this process's, and must not count against the server.
            return (ErrorKind::OutOfDescriptors, Verdict::new(Class::Permanent).never_ran());
        } else if is_failed_connect(cause) {
            // The walk goes on, since a certificate may be why.
            sorted = (ErrorKind::Connect, Verdict::new(Class::Unreachable).never_ran());
        } else if is_unstarted(cause) || is_unprocessed(cause, upload_began) {
            sorted.1 = sorted.1.never_ran();
        } else if cause.downcast_ref().is_some_and(hyper::Error::is_user) {
            // What lies beneath is a body's error, which may be about some other connection.
            break;
        }
    }
    sorted
}

/// `io::Error::source` skips the error that it wraps, and `h2::Error` has no source.
fn beneath(cause: Cause<'_>) -> Option<Cause<'_>> {
    if let Some(error) = cause.downcast_ref::<io::Error>() {
        error.get_ref().map(|inner| inner as Cause<'_>)
    } else if let Some(error) = cause.downcast_ref::<h2::Error>() {
        error.get_io().map(|inner| inner as Cause<'_>)
    } else {
        cause.source()
    }
}

/// The server's certificate, or ours as the server sees it.
fn is_bad_certificate(cause: Cause<'_>) -> bool {
    matches!(
        cause.downcast_ref(),
        Some(
            rustls::Error::InvalidCertificate(_)
                | rustls::Error::NoCertificatesPresented
                | rustls::Error::AlertReceived(
                    Alert::BadCertificate
                        | Alert::CertificateExpired
                        | Alert::CertificateRequired
                        | Alert::CertificateRevoked
                        | Alert::CertificateUnknown
                        | Alert::UnknownCA
                        | Alert::UnsupportedCertificate
                )
        )
    )
}

fn is_out_of_descriptors(cause: Cause<'_>) -> bool {
    /// `WSAEMFILE`; or `ENFILE` and `EMFILE`, which every Unix numbers alike.
    const CODES: &[i32] = if cfg!(windows) { &[10024] } else { &[23, 24] };
    cause.downcast_ref().and_then(io::Error::raw_os_error).is_some_and(|code| CODES.contains(&code))
}

fn is_failed_connect(cause: Cause<'_>) -> bool {
    cause.downcast_ref().is_some_and(ClientError::is_connect)
        || cause.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::ConnectionRefused)
}

/// An HTTP/1 connection that fails before taking a request cancels it, with that failure beneath.
/// Other cancellations prove nothing: HTTP/2 also cancels a stream whose headers may have left.
fn is_unstarted(cause: Cause<'_>) -> bool {
    cause.downcast_ref().is_some_and(hyper::Error::is_canceled)
        && cause.source().is_some_and(|source| source.is::<hyper::Error>())
}

/// A refused stream, or one above a GOAWAY's last id, was not processed (RFC 9113, 8.7).
///
/// While hyper is opening a stream, it passes on any GOAWAY without comparing ids. It reads the
/// body only after that, so only then is a GOAWAY known to be about this stream.
fn is_unprocessed(cause: Cause<'_>, upload_began: bool) -> bool {
    cause.downcast_ref::<h2::Error>().is_some_and(|error| {
        let is_refused = error.is_reset() && error.reason() == Some(h2::Reason::REFUSED_STREAM);
        error.is_remote() && (is_refused || (error.is_go_away() && upload_began))
    })
}
