//! Whether a certificate names a host, by the rules of PostgreSQL's own client.

use rustls::CertificateError;
use rustls::pki_types::ServerName;
use std::net::IpAddr;
use x509_cert::Certificate;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

/// Checks that the certificate names the host. The common name counts only if no alternative name is of the host's
/// kind, which is a DNS name or an address.
pub fn verify(certificate: &Certificate, expected: &ServerName) -> Result<(), CertificateError> {
    let host = expected.to_str();
    let host_is_address = host.parse::<IpAddr>().is_ok();
    let alternatives = certificate.tbs_certificate.get::<SubjectAltName>();
    let alternatives = alternatives.map_err(|_| CertificateError::BadEncoding)?;

    let mut presented = Vec::new();
    let mut has_name_of_kind = false;
    for name in alternatives.into_iter().flat_map(|(_, names)| names.0) {
        match name {
            GeneralName::DnsName(name) => {
                has_name_of_kind |= !host_is_address;
                presented.push(name.to_string());
            }
            GeneralName::IpAddress(octets) => {
                has_name_of_kind |= host_is_address;
                presented.push(address(octets.as_bytes()).ok_or(CertificateError::BadEncoding)?.to_string());
            }
            _ => {}
        }
    }
    if !has_name_of_kind && let Some(name) = common_name(certificate) {
        presented.push(name);
    }
    if presented.iter().any(|name| covers(name, &host)) {
        return Ok(());
    }
    Err(CertificateError::NotValidForNameContext { expected: expected.to_owned(), presented })
}

fn address(octets: &[u8]) -> Option<IpAddr> {
    match <[u8; 4]>::try_from(octets) {
        Ok(octets) => Some(octets.into()),
        Err(_) => <[u8; 16]>::try_from(octets).ok().map(IpAddr::from),
    }
}

fn common_name(certificate: &Certificate) -> Option<String> {
    let mut attributes = certificate.tbs_certificate.subject.0.iter().flat_map(|part| part.0.iter());
    let attribute = attributes.find(|attribute| attribute.oid == COMMON_NAME)?;
    String::from_utf8(attribute.value.value().to_vec()).ok()
}

/// Whether a name in a certificate matches the host. A leading `*` stands for one label of a DNS name.
fn covers(name: &str, host: &str) -> bool {
    match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(parent), Some((_, hosts_parent))) if host.parse::<IpAddr>().is_err() => {
            parent.eq_ignore_ascii_case(hosts_parent)
        }
        _ => name.eq_ignore_ascii_case(host),
    }
}
