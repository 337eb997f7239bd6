//! Decides for each certificate whether `rustls` or this crate checks it.

use crate::{Certificates, Check, chain, names, signature};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::{Decode, Encode};
use x509_cert::{Certificate, Version};

#[derive(Debug)]
pub struct Verifier {
    check: Check,
    trusted: Certificates,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(check: Check, trusted: Certificates) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.clone());
        Self { check, trusted, roots, algorithms: crate::provider().signature_verification_algorithms }
    }

    fn verify(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        now: UnixTime,
    ) -> Result<(), Error> {
        let is_pinned = self.trusted.contains(leaf);
        let needs_name = match self.check {
            Check::Nothing => return Ok(()),
            Check::Issuer => false,
            Check::IssuerAndName => true,
            Check::PinnedOrIssuerAndName => !is_pinned,
        };
        let suits_the_web = |parsed: &ParsedCertificate| {
            let is_authority = parse(leaf).is_ok_and(|leaf| chain::is_authority(&leaf));
            !is_authority && (!needs_name || verify_server_name(parsed, name).is_ok())
        };
        let algorithms = self.algorithms.all;
        match ParsedCertificate::try_from(leaf).ok().filter(suits_the_web) {
            Some(_) if is_pinned => Ok(()),
            Some(leaf) => {
                verify_server_cert_signed_by_trust_anchor(&leaf, &self.roots, intermediates, now, algorithms)
            }
            None => {
                let leaf = parse(leaf)?;
                if !is_pinned {
                    let intermediates = &intermediates[..intermediates.len().min(chain::MAX_INTERMEDIATES)];
                    chain::verify(
                        &leaf,
                        &parse_all(intermediates),
                        &parse_all(&self.trusted),
                        now,
                        algorithms,
                    )?;
                }
                if needs_name {
                    names::verify(&leaf, name)?;
                }
                Ok(())
            }
        }
    }
}

fn parse(certificate: &CertificateDer) -> Result<Certificate, CertificateError> {
    Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)
}

/// Parses the certificates. One that cannot be read vouches for nothing, and is left out.
fn parse_all(certificates: &[CertificateDer]) -> Vec<Certificate> {
    certificates.iter().flat_map(parse).collect()
}

fn as_version_1(certificate: &CertificateDer) -> Option<Certificate> {
    parse(certificate).ok().filter(|certificate| certificate.tbs_certificate.version == Version::V1)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(leaf, intermediates, name, now)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(signer) = as_version_1(signer) else {
            return crypto::verify_tls12_signature(message, signer, signed, &self.algorithms);
        };
        for (scheme, algorithms) in self.algorithms.mapping {
            if *scheme == signed.scheme
                && signature::is_valid(&signer, algorithms, message, signed.signature())
            {
                return Ok(HandshakeSignatureValid::assertion());
            }
        }
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(signer) = as_version_1(signer) else {
            return crypto::verify_tls13_signature(message, signer, signed, &self.algorithms);
        };
        let key = signer.tbs_certificate.subject_public_key_info.to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rcgen::{
        BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer,
        KeyPair, NameConstraints,
    };

    struct Party {
        certificate: CertificateDer<'static>,
        issuer: Issuer<'static, KeyPair>,
    }

    /// A certificate with only a common name, unless `change` adds to it. Without a signer it signs itself.
    fn party(name: &str, signer: Option<&Party>, change: impl FnOnce(&mut CertificateParams)) -> Party {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        change(&mut params);
        let certificate = match signer {
            Some(signer) => params.signed_by(&key, &signer.issuer),
            None => params.self_signed(&key),
        };
        Party { certificate: certificate.unwrap().into(), issuer: Issuer::new(params, key) }
    }

    fn authority(params: &mut CertificateParams) {
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    }

    fn verdict(check: Check, root: &Party, chain: &[&Party], host: &str) -> String {
        let chain: Vec<_> = chain.iter().map(|party| party.certificate.clone()).collect();
        let verifier = Verifier::new(check, vec![root.certificate.clone()]);
        match verifier.verify(&chain[0], &chain[1..], &host.try_into().unwrap(), UnixTime::now()) {
            Ok(()) => "ok".into(),
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. })) => "name".into(),
            Err(Error::InvalidCertificate(error)) => format!("{error:?}"),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_common_name_counts_unless_an_alternative_name_is_of_the_hosts_kind() {
        let root = party("root", None, authority);
        let cases = [
            ("db.example", None, "DB.example", "ok"),
            ("db.example", None, "other.example", "name"),
            ("*.example", None, "db.example", "ok"),
            ("*.example", None, "a.db.example", "name"),
            ("*.0.0.1", None, "127.0.0.1", "name"),
            ("db.example", Some("other.example"), "db.example", "name"),
            ("db.example", Some("127.0.0.1"), "db.example", "ok"),
            ("127.0.0.1", Some("db.example"), "127.0.0.1", "ok"),
            ("127.0.0.1", Some("127.0.0.2"), "127.0.0.1", "name"),
        ];
        for (common_name, alternative, host, expected) in cases {
            let names = CertificateParams::new(Vec::from_iter(alternative.map(String::from))).unwrap();
            let leaf = party(common_name, Some(&root), |it| it.subject_alt_names = names.subject_alt_names);
            assert_eq!(
                verdict(Check::IssuerAndName, &root, &[&leaf], host),
                expected,
                "{common_name} {host}"
            );
        }
    }

    #[test]
    fn a_chain_with_a_common_name_is_held_to_the_usual_rules() {
        let root = party("root", None, authority);
        let full = |chain: &[&Party]| verdict(Check::IssuerAndName, &root, chain, "db");
        let leaf_of = |signer: &Party| party("db", Some(signer), |_| {});

        let middle = party("middle", Some(&root), |it| it.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)));
        assert_eq!(full(&[&leaf_of(&middle), &middle]), "ok");
        assert_eq!(full(&[&party("db", Some(&root), authority)]), "ok");
        assert_eq!(full(&[&leaf_of(&middle)]), "UnknownIssuer");

        let too_deep = party("deep", Some(&middle), authority);
        assert_eq!(full(&[&leaf_of(&too_deep), &too_deep, &middle]), "UnknownIssuer");
        let namesake = party("root", None, authority);
        assert_eq!(full(&[&leaf_of(&namesake), &namesake]), "UnknownIssuer");
        let no_authority = party("web", Some(&root), |_| {});
        assert_eq!(full(&[&leaf_of(&no_authority), &no_authority]), "UnknownIssuer");

        let expired = party("db", Some(&root), |it| it.not_after = rcgen::date_time_ymd(2001, 1, 1));
        assert_eq!(full(&[&expired]), "Expired");
        let client =
            party("db", Some(&root), |it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth]);
        assert_eq!(full(&[&client]), "InvalidPurpose");
        let constrained = party("constrained", Some(&root), |it| {
            authority(it);
            let permitted_subtrees = vec![GeneralSubtree::DnsName("other".into())];
            it.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
        });
        assert_eq!(full(&[&leaf_of(&constrained), &constrained]), "UnhandledCriticalExtension");
    }

    #[test]
    fn only_the_pinned_certificate_itself_may_have_another_name() {
        let pinned = party("relay", None, authority);
        let issued = party("relay", Some(&pinned), |_| {});
        assert_eq!(verdict(Check::PinnedOrIssuerAndName, &pinned, &[&pinned], "127.0.0.1"), "ok");
        assert_eq!(verdict(Check::PinnedOrIssuerAndName, &pinned, &[&issued], "127.0.0.1"), "name");
        assert_eq!(verdict(Check::IssuerAndName, &pinned, &[&pinned], "127.0.0.1"), "name");
    }
}
