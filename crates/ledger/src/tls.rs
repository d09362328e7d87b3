//! libpq's three ways to check a server's certificate.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls13_signature_with_raw_key};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};
use x509_cert::spki::SubjectPublicKeyInfoOwned;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Check {
    Nothing,
    Chain,
    ChainAndName,
}

/// Makes a TLS connector that checks the server's certificate as `check` says. `roots` is the path
/// of a PEM file. Without it, the system's certificates are trusted. `identity` has the paths of
/// the client's own certificate and key.
pub(crate) fn connector(
    check: Check,
    roots: Option<&str>,
    identity: Option<(&str, &str)>,
) -> Result<MakeRustlsConnect, String> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier: Arc<dyn ServerCertVerifier> = if check == Check::Nothing || roots.is_some() {
        let trusted = match roots {
            Some(path) if check != Check::Nothing => read("sslrootcert", path)?,
            _ => Vec::new(),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        Arc::new(Verifier {
            check,
            trusted,
            roots,
            algorithms: provider.signature_verification_algorithms,
        })
    } else {
        Arc::new(
            rustls_platform_verifier::Verifier::new(Arc::clone(&provider))
                .map_err(|error| error.to_string())?,
        )
    };
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| error.to_string())?.dangerous();
    let builder = builder.with_custom_certificate_verifier(verifier);
    let config = match identity {
        None => builder.with_no_client_auth(),
        Some((certificate, key)) => {
            let key = PrivateKeyDer::from_pem_file(key).map_err(|_| {
                format!("`sslkey`: {key} cannot be read as a PEM key with no password")
            })?;
            builder
                .with_client_auth_cert(read("sslcert", certificate)?, key)
                .map_err(|error| {
                    format!("`sslcert`: {error}; give one of X.509 version 3 for `sslkey`")
                })?
        }
    };
    Ok(MakeRustlsConnect::new(config))
}

/// Reads the certificates in the file that `option` names.
fn read(option: &str, path: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if certificates.is_empty() => {
            Err(format!("`{option}`: {path} has no PEM certificate"))
        }
        other => other.map_err(|error| format!("`{option}`: cannot read {path}: {error}")),
    }
}

/// The key in a certificate of any X.509 version. Rustls reads only version 3, and the recipe in
/// PostgreSQL's manual makes version 1.
fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoOwned, Error> {
    let parsed = Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(parsed.tbs_certificate.subject_public_key_info)
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let refusal = |error: Error, remedy: &str| Error::General(format!("{error}; {remedy}"));
        let parsed = || {
            ParsedCertificate::try_from(certificate).map_err(|error| {
                refusal(error, "this `sslmode` needs a certificate of X.509 version 3, with a subject alternative name")
            })
        };
        // A self-signed certificate is its own root, which the library would not take as a
        // server's.
        if self.check != Check::Nothing && !self.trusted.contains(certificate) {
            verify_server_cert_signed_by_trust_anchor(
                &parsed()?,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            )
            .map_err(|error| refusal(error, "check `sslrootcert`"))?;
        }
        if self.check == Check::ChainAndName {
            verify_server_name(&parsed()?, name).map_err(|error| {
                refusal(error, "`sslmode=verify-full` needs the host as a subject alternative name, and `verify-ca` does not")
            })?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?.subject_public_key;
        // In TLS 1.2 a scheme does not name its curve, so it may stand for several algorithms.
        let is_signed = self
            .algorithms
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signature.scheme)
            .flat_map(|(_, algorithms)| algorithms.iter())
            .any(|algorithm| {
                algorithm
                    .verify_signature(key.raw_bytes(), message, signature.signature())
                    .is_ok()
            });
        if is_signed {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?
            .to_der()
            .map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
