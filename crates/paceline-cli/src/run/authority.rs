//! The certificate authority of one run. Its key is only ever in this process's memory.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use time::{Duration, OffsetDateTime};

use super::choice::Choice;

/// Allows for a clock that is set back while the job runs.
const BACKDATING: Duration = Duration::days(1);
/// Outlasts any job, and is within the 398 days that the strictest verifiers allow.
const LIFE: Duration = Duration::days(390);

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// One that can vouch only for the chosen hosts.
    pub fn new(choices: &[Choice]) -> Result<Self> {
        let key = KeyPair::generate()?;
        // OpenSSL finds an issuer by its name, so a run inside a run needs another.
        let mut params = named(&format!("paceline run {:08x}", fastrand::u32(..)), Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let subnet = |ip, bits| GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(ip, bits));
        let permit = |choice: &Choice| match choice.address() {
            Some(ip) => subnet(ip, if ip.is_ipv4() { 32 } else { 128 }),
            None => GeneralSubtree::DnsName(choice.name.clone()),
        };
        // A kind of name that no constraint mentions is allowed.
        let has_addresses = choices.iter().any(|choice| choice.address().is_some());
        let everywhere: [IpAddr; 2] = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        let excluded = everywhere.into_iter().filter(|_| !has_addresses).map(|ip| subnet(ip, 0));
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees: choices.iter().map(permit).collect(),
            excluded_subtrees: excluded.collect(),
        });
        Ok(Self(CertifiedIssuer::self_signed(params, key)?))
    }

    pub fn certificate_pem(&self) -> String {
        self.0.pem()
    }

    /// What it takes to answer TLS in the name of `host`.
    pub fn impersonate(&self, host: &str) -> Result<Arc<ServerConfig>> {
        let name = host.trim_matches(['[', ']']).trim_end_matches('.');
        let (key, mut params) = (KeyPair::generate()?, named("paceline", vec![name.to_owned()])?);
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 insists on it.
        params.use_authority_key_identifier_extension = true;
        let chain = vec![params.signed_by(&key, &self.0)?.into()];
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let mut config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
        Ok(Arc::new(config))
    }
}

fn named(common_name: &str, hosts: Vec<String>) -> Result<CertificateParams> {
    let (mut params, now) = (CertificateParams::new(hosts)?, OffsetDateTime::now_utc());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    (params.not_before, params.not_after) = (now - BACKDATING, now + LIFE);
    Ok(params)
}

#[cfg(test)]
mod tests {
    use rustls::{ClientConfig, RootCertStore};
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;

    async fn is_accepted(authority: &Authority, host: &'static str) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add(authority.0.der().clone()).unwrap();
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let (near, far) = tokio::io::duplex(1 << 16);
        let client = TlsConnector::from(Arc::new(config)).connect(host.try_into().unwrap(), near);
        let server = TlsAcceptor::from(authority.impersonate(host).unwrap()).accept(far);
        tokio::join!(client, server).0.is_ok()
    }

    #[tokio::test]
    async fn it_can_vouch_for_the_chosen_hosts_and_no_others() {
        let with = |host| {
            let choices = Choice::defaults().chain([Choice::parse(host).unwrap()]);
            Authority::new(&Vec::from_iter(choices)).unwrap()
        };
        let (by_name, by_address) = (with("*.example.com"), with("127.0.0.1"));
        for (authority, host, expected) in [
            (&by_name, "a.example.com", true),
            (&by_name, "bedrock-runtime.eu-west-1.amazonaws.com", true),
            (&by_name, "us-central1-aiplatform.googleapis.com", true),
            (&by_name, "s3.amazonaws.com", false),
            (&by_name, "oauth2.googleapis.com", false),
            (&by_name, "127.0.0.1", false),
            (&by_address, "127.0.0.1", true),
            (&by_address, "127.0.0.2", false),
        ] {
            assert_eq!(is_accepted(authority, host).await, expected, "{host}");
        }
    }
}
