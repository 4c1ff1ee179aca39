//! A certificate for the server that somebody else keeps.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use crate::lab::{PRODUCT, kubectl};

/// Writes the Secret "supplied" as cert-manager would, but from a new CA each time. Returns that.
pub fn supply_certificate(days_left: i64) -> String {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "test CA");
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::new([format!("{PRODUCT}.{PRODUCT}.svc")]).unwrap();
    let last = jiff::Zoned::now().date() + jiff::Span::new().days(days_left);
    params.not_after = rcgen::date_time_ymd(last.year().into(), last.month() as u8, last.day() as u8);
    let certificate = params.signed_by(&key, &ca).unwrap();
    let data = json!({"tls.crt": certificate.pem(), "tls.key": key.serialize_pem(), "ca.crt": ca.pem()});
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "supplied"}, "stringData": data});
    kubectl(PRODUCT, &["apply", "-f-"], &secret.to_string()).unwrap();
    ca.pem()
}
