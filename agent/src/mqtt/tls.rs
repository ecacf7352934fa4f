//! TLS by rustls. The broker's certificate is always verified.

use std::io;
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{AlertDescription, CertificateError, ClientConfig, ClientConnection, RootCertStore};

use crate::config::broker::Tls;
use crate::units::Rfc3339;

const VERSION_1: &str = "it is an X.509 version 1 certificate, which is not accepted: issue it again with extensions, such as subjectAltName";

fn certificates(path: &Path, setting: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    match found {
        Ok(found) if !found.is_empty() => Ok(found),
        Err(rustls::pki_types::pem::Error::Io(error)) => {
            Err(format!("cannot read `{setting}` {}: {error}", path.display()))
        }
        _ => Err(format!("`{setting}` {} holds no certificate in PEM", path.display())),
    }
}

/// Reads the files afresh, so that a renewed certificate is used at the next connection.
pub fn configure(tls: &Tls) -> Result<Arc<ClientConfig>, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        tls.ca_file
            .as_ref()
            .map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), |path| certificates(path, "ca_file"))?,
    );
    if roots.is_empty() {
        return Err("no certificate authority is known: set `ca_file`, or install the ca-certificates package".into());
    }
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is small and builds for ARMv6")]
    let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let builder =
        builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?.with_root_certificates(roots);
    let mut config = match &tls.identity {
        None => builder.with_no_client_auth(),
        Some((chain, key)) => {
            // A parser's error could quote the key, so only I/O errors are passed on.
            let private_key = PrivateKeyDer::from_pem_file(key).map_err(|error| match error {
                rustls::pki_types::pem::Error::Io(error) => {
                    format!("cannot read `key_file` {}: {error}", key.display())
                }
                _ => format!("`key_file` {} holds no unencrypted private key in PEM", key.display()),
            })?;
            builder.with_client_auth_cert(certificates(chain, "cert_file")?, private_key).map_err(
                |error| match error {
                    rustls::Error::InconsistentKeys(_) => "`key_file` is not the key of `cert_file`".into(),
                    _ if is_version_1(&error) => format!("cannot use `cert_file`: {VERSION_1}"),
                    other => format!("cannot use `cert_file` and `key_file`: {other}"),
                },
            )?
        }
    };
    config.alpn_protocols = tls.alpn.iter().map(|name| name.clone().into_bytes()).collect();
    Ok(Arc::new(config))
}

pub fn handshake(tls: &Tls, host: &str, socket: &mut TcpStream) -> Result<ClientConnection, String> {
    let name =
        ServerName::try_from(host.to_owned()).map_err(|_| format!("`{host}` cannot be the name in a certificate"))?;
    let mut connection = ClientConnection::new(configure(tls)?, name).map_err(|error| error.to_string())?;
    while connection.is_handshaking() {
        connection.complete_io(socket).map_err(|error| {
            cause(&error).unwrap_or_else(|| format!("the TLS handshake failed ({error}): does this port speak TLS?"))
        })?;
    }
    Ok(connection)
}

fn is_version_1(error: &rustls::Error) -> bool {
    matches!(error, rustls::Error::InvalidCertificate(CertificateError::Other(other)) if format!("{other:?}").contains("UnsupportedCertVersion"))
}

/// Puts a failure of TLS into words.
pub fn cause(error: &io::Error) -> Option<String> {
    let error = error.get_ref()?.downcast_ref::<rustls::Error>()?;
    let now = Rfc3339(crate::clock::wall());
    Some(match error {
        _ if is_version_1(error) => format!("the broker's certificate is refused: {VERSION_1}"),
        rustls::Error::InvalidCertificate(fault) => match fault {
            CertificateError::UnknownIssuer | CertificateError::BadSignature => {
                "unknown CA: the broker's certificate is not from a trusted authority; set `ca_file` to its issuer"
                    .into()
            }
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
                format!("wrong name: {fault}")
            }
            CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => format!(
                "the broker's certificate is not valid yet: this gateway's clock shows {now}, and may not be set"
            ),
            CertificateError::Expired | CertificateError::ExpiredContext { .. } => {
                format!("the broker's certificate has expired, by this gateway's clock, which shows {now}")
            }
            other => format!("the broker's certificate is refused: {other}"),
        },
        rustls::Error::AlertReceived(AlertDescription::CertificateRequired) => {
            "the broker requires a client certificate: set `cert_file` and `key_file`".into()
        }
        rustls::Error::AlertReceived(
            alert @ (AlertDescription::UnknownCA
            | AlertDescription::BadCertificate
            | AlertDescription::CertificateExpired
            | AlertDescription::CertificateUnknown),
        ) => {
            format!("the broker refused this gateway's client certificate: {alert:?}")
        }
        other => format!("TLS failed: {other}"),
    })
}
