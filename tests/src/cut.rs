//! A link that drops packets in silence, inside the lab's own network namespace.

use std::process::Command;

use serde_json::Value;

use crate::lab::run;

/// Mended when dropped.
pub struct Cut(String);

impl Cut {
    /// Nothing from this pod gets anywhere.
    pub fn off(pod: &Value) -> Self {
        Self::new(pod, "prerouting", "saddr")
    }

    /// Nothing gets to this pod.
    pub fn to(pod: &Value) -> Self {
        Self::new(pod, "postrouting", "daddr")
    }

    /// No pod gets to this port.
    pub fn port(port: u16) -> Self {
        Self::dropping(format!("cut_{port}"), "prerouting", &format!("tcp dport {port}"))
    }

    fn new(pod: &Value, hook: &str, end: &str) -> Self {
        let address = pod["status"]["podIP"].as_str().unwrap();
        Self::dropping(format!("cut_{}", address.replace('.', "_")), hook, &format!("ip {end} {address}"))
    }

    fn dropping(table: String, hook: &str, packets: &str) -> Self {
        let cut = Self(table);
        let chain = format!("chain silence {{ type filter hook {hook} priority raw; {packets} drop; }}");
        run(Command::new("nft").args(["-f", "-"]), &format!("table ip {} {{\n{chain}\n}}\n", cut.0)).unwrap();
        cut
    }
}

impl Drop for Cut {
    fn drop(&mut self) {
        let _ = run(Command::new("nft").args(["delete", "table", "ip", &self.0]), "");
    }
}
