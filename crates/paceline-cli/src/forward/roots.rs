//! The certificate authorities by which upstreams are verified.

use std::sync::{Arc, LazyLock};

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;

/// Gives the roots when they are first needed, since reading them takes milliseconds.
pub type Roots = fn() -> Arc<RootCertStore>;

/// The platform's roots, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
pub static USUAL_CERTIFICATES: LazyLock<Vec<CertificateDer>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

pub fn usual_roots() -> Arc<RootCertStore> {
    static ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(USUAL_CERTIFICATES.iter().cloned());
        Arc::new(roots)
    });
    ROOTS.clone()
}
