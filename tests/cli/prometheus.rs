//! A real Prometheus server.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use net::{HttpClient, HttpRequest};
use serde_json::{Value, json};

use crate::support::Scratch;

pub struct Prometheus {
    child: Child,
    url: String,
}

impl Prometheus {
    pub fn scraping(scratch: &Scratch, target: &str) -> Self {
        let job =
            json!({"job_name": "sim", "scrape_interval": "200ms", "static_configs": [{"targets": [target]}]});
        scratch.write("prometheus.yml", json!({"scrape_configs": [job]}).to_string());
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let child = Command::new("prometheus")
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address={address}"))
            .current_dir(scratch.path(""))
            .stderr(Stdio::null())
            .spawn();
        Self { child: child.unwrap(), url: format!("http://{address}") }
    }

    /// The labels and value of each series that `query` gives, once it gives any.
    pub fn query(&self, client: &HttpClient, query: &str) -> Vec<(Value, f64)> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let ask = || {
            sleep(Duration::from_millis(100));
            let reply =
                client.send(HttpRequest::get(format!("{}/api/v1/query?query={encoded}", self.url))).ok()?;
            let reply: Value = serde_json::from_slice(&reply.body).ok()?;
            reply["data"]["result"].as_array().filter(|rows| !rows.is_empty()).cloned()
        };
        let rows = (0..600).find_map(|_| ask()).unwrap_or_else(|| panic!("no answer to {query}"));
        rows.iter()
            .map(|row| (row["metric"].clone(), row["value"][1].as_str().unwrap().parse().unwrap()))
            .collect()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
