//! What the attempts to connect to one upstream have shown.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::sign::CertifiedKey;

use crate::serve::BoxError;

#[derive(Debug, Default)]
pub struct Findings {
    latest_failure: Mutex<Option<ConnectFailure>>,
    wants_certificate: AtomicBool,
}

/// Why a connection could not be made. It arises before any request is used, so cannot quote one.
#[derive(Clone, Debug)]
pub struct ConnectFailure {
    pub cause: String,
    /// The server was reached, but we cannot agree on TLS or do not trust it.
    pub is_in_tls: bool,
}

impl Findings {
    /// Why the latest attempt failed, if it did.
    pub fn failure(&self) -> Option<ConnectFailure> {
        self.latest_failure().clone()
    }

    /// Whether the server has ever asked for a client certificate.
    pub fn wants_certificate(&self) -> bool {
        self.wants_certificate.load(Relaxed)
    }

    pub(super) fn note(&self, error: Option<&BoxError>) {
        *self.latest_failure() = error.map(|error| ConnectFailure {
            cause: root_cause(error),
            is_in_tls: tls_error(error).is_some_and(will_recur),
        });
    }

    fn latest_failure(&self) -> MutexGuard<'_, Option<ConnectFailure>> {
        self.latest_failure.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ResolvesClientCert for Findings {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.wants_certificate.store(true, Relaxed);
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

fn will_recur(error: &rustls::Error) -> bool {
    use rustls::AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage, PeerIncompatible};
    matches!(
        error,
        InvalidCertificate(_)
            | InvalidMessage(_)
            | PeerIncompatible(_)
            | AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion)
    )
}

pub fn root_cause(error: &BoxError) -> String {
    anyhow::Chain::new(&**error).last().map(ToString::to_string).unwrap_or_default()
}

pub(super) fn tls_error(error: &BoxError) -> Option<&rustls::Error> {
    let mut cause: &(dyn std::error::Error + 'static) = &**error;
    while let Some(inner) = cause.downcast_ref().and_then(io::Error::get_ref) {
        cause = inner;
    }
    cause.downcast_ref()
}
