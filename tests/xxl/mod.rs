//! The XXL-JOB gateway.

mod admin;
mod dialects;
mod real_executors;

use tickwheel_servers::free_port;

use crate::support::*;

const TOKEN: &str = "the-access-token";

struct Gateway {
    process: Process,
    url: String,
    http: reqwest::Client,
}

impl Gateway {
    async fn start(cluster: &Cluster, api: &Api, flags: &[&str]) -> Self {
        Self::at(&format!("http://127.0.0.1:{}", free_port().unwrap()), cluster, api, flags).await
    }

    async fn at(url: &str, cluster: &Cluster, api: &Api, flags: &[&str]) -> Self {
        let mut command = cluster.command(&["xxl-gateway", "--access-token", TOKEN, "--url", &api.url]);
        let process = Process::spawn(command.args(["--listen", url.trim_start_matches("http://")]).args(flags));
        process.logs("the gateway is listening").await;
        Self { process, url: url.to_owned(), http: api.http.clone() }
    }

    fn request(&self, path: &str, body: &Value) -> reqwest::RequestBuilder {
        self.http.post(format!("{}/{path}", self.url)).header("XXL-JOB-ACCESS-TOKEN", TOKEN).json(body)
    }

    /// The `code` of the answer.
    async fn call(&self, path: &str, body: Value) -> Value {
        self.request(path, &body).send().await.unwrap().json::<Value>().await.unwrap()["code"].take()
    }

    async fn register(&self, app: &str, address: &str) {
        assert_eq!(self.call("xxl-job-admin/api/registry", registration(app, address)).await, 200);
    }

    async fn report_success(&self, run: &Value) {
        assert_eq!(self.call("api/callback", json!([{ "logId": run["logId"], "handleCode": 200 }])).await, 200);
    }
}

fn registration(app: &str, address: &str) -> Value {
    json!({ "registryGroup": "EXECUTOR", "registryKey": app, "registryValue": address })
}

/// An executor that takes everything and stays busy, and whose results the test reports.
async fn scripted_executor() -> Mock {
    Mock::answering(|heard| (200, json!({ "code": if heard.uri == "/idleBeat" { 500 } else { 200 } }).to_string()))
        .await
}
