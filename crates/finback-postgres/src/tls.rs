//! Builds the TLS configuration that `sslmode` and the related keywords ask for.

use crate::existing_file;
use crate::keywords::Keywords;
use anyhow::{Context, bail, ensure};
use finback_tls::{Certificates, Check, Identity, Options};
use std::path::{Path, PathBuf};
use tokio_postgres_rustls::MakeRustlsConnect;

#[derive(Clone)]
pub struct Tls {
    pub connector: MakeRustlsConnect,
    /// When this is false, a connection that fails with TLS is tried again without.
    pub is_required: bool,
}

impl Tls {
    /// Gives `None` if TLS is disabled.
    pub fn new(keywords: &Keywords) -> anyhow::Result<Option<Self>> {
        ensure!(
            keywords.get("gssencmode") != Some("require"),
            "Finback has no GSSAPI; use `sslmode=require`"
        );
        let named_roots = keywords.get("sslrootcert");
        let uses_system = named_roots == Some("system");
        let roots = if uses_system { None } else { existing_file(named_roots, ".postgresql/root.crt") };
        let default_mode = if uses_system { "verify-full" } else { "prefer" };
        let (is_required, check) = match keywords.get("sslmode").unwrap_or(default_mode) {
            "disable" => return Ok(None),
            "allow" | "prefer" => (false, Check::Nothing),
            "require" | "verify-ca" if roots.is_some() => (true, Check::Issuer),
            "require" if !uses_system => (true, Check::Nothing),
            // Anyone can get a certificate from a public authority, so there the name must be checked too.
            "require" | "verify-ca" | "verify-full" => (true, Check::IssuerAndName),
            _ => bail!("`sslmode` is one of disable, allow, prefer, require, verify-ca and verify-full"),
        };
        let trusted = match (roots, named_roots) {
            _ if check == Check::Nothing => Vec::new(),
            (Some(path), _) => read_certificates(&path)?,
            (None, Some(missing)) if !uses_system => bail!("there is no file {missing} for `sslrootcert`"),
            (None, _) => finback_tls::system_certificates(),
        };
        let minimum = keywords.get("ssl_min_protocol_version");
        let needs_tls13 = minimum.is_some_and(|version| version.eq_ignore_ascii_case("TLSv1.3"));
        let mut config = Options { check, trusted, identity: identity(keywords)?, needs_tls13 }.build()?;
        config.enable_sni = keywords.get("sslsni") != Some("0");
        Ok(Some(Self { connector: MakeRustlsConnect::new(config), is_required }))
    }
}

fn identity(keywords: &Keywords) -> anyhow::Result<Option<Identity>> {
    let Some(chain) = existing_file(keywords.get("sslcert"), ".postgresql/postgresql.crt") else {
        return Ok(None);
    };
    // A certificate's file may hold its key too.
    let key = match keywords.get("sslkey") {
        Some(named) => PathBuf::from(named),
        None if std::fs::read_to_string(&chain).is_ok_and(|text| text.contains("PRIVATE KEY")) => {
            chain.clone()
        }
        None => existing_file(None, ".postgresql/postgresql.key")
            .with_context(|| format!("{} has no key; name one with `sslkey`", chain.display()))?,
    };
    let certificates = read_certificates(&chain)?;
    let load = || Identity::new(certificates, &std::fs::read(&key)?);
    Ok(Some(load().with_context(|| format!("cannot read the key in {}", key.display()))?))
}

fn read_certificates(path: &Path) -> anyhow::Result<Certificates> {
    let load = || finback_tls::parse_certificates(&std::fs::read(path)?);
    load().with_context(|| format!("cannot read the certificates in {}", path.display()))
}
