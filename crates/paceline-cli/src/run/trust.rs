//! Has the program trust this run's authority as well as the roots that it had.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::{fs, io};

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls_native_certs::load_certs_from_paths;
use webpki_root_certs::TLS_SERVER_ROOT_CERTS as MOZILLA;

use super::environment::{given, write_file};
use crate::forward::USUAL_CERTIFICATES;

/// What a variable must hold, beside our certificate, if the user has not set it.
#[derive(Clone, Copy)]
enum Unset {
    Platform,
    /// The platform's roots, and Mozilla's, which Python packages bring with them.
    Certifi,
    /// It adds to the client's roots.
    Nothing,
    /// Its clients fall back on another variable, or on settings that it would override.
    Untouched,
}

const VARIABLES: [(&str, Unset); 7] = [
    ("SSL_CERT_FILE", Unset::Platform),
    ("REQUESTS_CA_BUNDLE", Unset::Certifi),
    ("NODE_EXTRA_CA_CERTS", Unset::Nothing),
    ("DENO_CERT", Unset::Nothing),
    ("CURL_CA_BUNDLE", Unset::Untouched),
    ("AWS_CA_BUNDLE", Unset::Untouched),
    ("GIT_SSL_CAINFO", Unset::Untouched),
];

/// Writes a bundle into `folder` for each variable that needs one.
pub fn write_bundles(folder: &Path, ours: &str) -> io::Result<Vec<(&'static str, PathBuf)>> {
    let mut bundles = Vec::new();
    for (name, unset) in VARIABLES {
        let mut bundle = match (given(name).map(PathBuf::from), unset) {
            (Some(path), _) if path.is_dir() => as_pem(&certificates_in(&path)),
            // What cannot be read gave the client no roots either.
            (Some(path), _) => fs::read(path).unwrap_or_default(),
            (None, Unset::Untouched) => continue,
            (None, Unset::Certifi) if given("CURL_CA_BUNDLE").is_some() => continue,
            (None, Unset::Nothing) => Vec::new(),
            (None, Unset::Platform) if has_platform_roots() => as_pem(&*USUAL_CERTIFICATES),
            (None, _) => as_pem(USUAL_CERTIFICATES.iter().chain(MOZILLA)),
        };
        bundle.extend([b"\n", ours.as_bytes()].concat());
        let path = folder.join(name.to_lowercase() + ".pem");
        write_file(&path, &bundle)?;
        bundles.push((name, path));
    }
    Ok(bundles)
}

/// The roots of every client that the program may hold, by which we verify in their place.
pub fn upstream_roots() -> Arc<RootCertStore> {
    static ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
        let paths = BTreeSet::from_iter(VARIABLES.iter().filter_map(|(name, _)| given(name)));
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(USUAL_CERTIFICATES.iter().cloned());
        roots.add_parsable_certificates(paths.iter().flat_map(|it| certificates_in(it.as_ref())));
        if given("SSL_CERT_FILE").is_none() && !has_platform_roots() {
            roots.add_parsable_certificates(MOZILLA.iter().cloned());
        }
        Arc::new(roots)
    });
    ROOTS.clone()
}

/// `SSL_CERT_DIR` hides them from us, but not from OpenSSL or Go.
fn has_platform_roots() -> bool {
    given("SSL_CERT_DIR").is_none() && !USUAL_CERTIFICATES.is_empty()
}

fn certificates_in(path: &Path) -> Vec<CertificateDer<'static>> {
    let is_folder = path.is_dir();
    load_certs_from_paths((!is_folder).then_some(path), is_folder.then_some(path)).certs
}

fn as_pem<'a>(certificates: impl IntoIterator<Item = &'a CertificateDer<'static>>) -> Vec<u8> {
    let distinct = BTreeSet::from_iter(certificates.into_iter().map(|it| it.as_ref()));
    let blocks = distinct.into_iter().map(|der| pem::Pem::new("CERTIFICATE", der));
    pem::encode_many(&Vec::from_iter(blocks)).into_bytes()
}
