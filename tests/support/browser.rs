//! Headless Chromium, through WebDriver.

use std::{fs, path::Path};

use data_encoding::BASE64;
use tempfile::TempDir;
use tickwheel_servers::free_port;
use tokio::process::Command;

use super::{Api, Method, Process, Value, json, until, until_some};

pub struct Browser {
    http: reqwest::Client,
    session: String,
    console: String,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    /// The viewer is in Tokyo.
    pub async fn open(api: &Api) -> Self {
        let (port, profile) = (free_port().unwrap(), TempDir::new().unwrap());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}")).env("TZ", "Asia/Tokyo").env("TMPDIR", profile.path());
        let driver = Process::spawn(&mut command);
        driver.logs("started successfully").await;
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --disable-dev-shm-usage --hide-scrollbars --lang=en";
        let mut flags = Vec::from_iter(flags.split(' '));
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        // Chromium does not start as root with its sandbox.
        flags.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "WARNING" } });
        let (http, session) = (api.http.clone(), format!("http://127.0.0.1:{port}/session"));
        let mut browser = Self { http, session, console: api.url.clone(), _driver: driver, _profile: profile };
        let made = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } })).await;
        browser.session += &format!("/{}", made["sessionId"].as_str().unwrap());
        browser.resize(1280, 800).await;
        browser
    }

    async fn send(&self, method: Method, path: &str, body: Value) -> Result<Value, Value> {
        let request = self.http.request(method, format!("{}{path}", self.session));
        let answer = if body.is_null() { request } else { request.json(&body) }.send().await.unwrap();
        let (is_ok, value) = (answer.status().is_success(), answer.json::<Value>().await.unwrap()["value"].take());
        if is_ok { Ok(value) } else { Err(value) }
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        self.send(Method::POST, path, body).await.unwrap()
    }

    pub async fn resize(&self, width: u32, height: u32) {
        let params = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.post("/goog/cdp/execute", json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": params })).await;
    }

    /// A path of the console, or a whole address.
    pub async fn visit(&self, place: &str) {
        let url = if place.starts_with('/') { format!("{}{place}", self.console) } else { place.to_owned() };
        self.post("/url", json!({ "url": url })).await;
    }

    /// It is null while a page is being replaced.
    pub async fn evaluate(&self, expression: &str) -> Value {
        let script = json!({ "script": format!("return {expression}"), "args": [] });
        self.send(Method::POST, "/execute/sync", script).await.unwrap_or_default()
    }

    pub async fn text(&self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector({})?.innerText", json!(selector))).await;
        text.as_str().unwrap_or_default().to_owned()
    }

    pub async fn shows(&self, selector: &str, part: &str) {
        until(&format!("{part:?} in {selector}"), async || self.text(selector).await.contains(part)).await;
    }

    /// It tries again, as a live page may replace the element between the two requests.
    async fn act(&self, selector: &str, deed: &str, body: Value) {
        let acted = async || {
            let found = self
                .send(Method::POST, "/element", json!({ "using": "css selector", "value": selector }))
                .await
                .ok()?;
            let path = format!("/element/{}/{deed}", found.as_object()?.values().next()?.as_str()?);
            self.send(Method::POST, &path, body.clone()).await.ok()
        };
        until_some(&format!("{deed} of {selector}"), acted).await;
    }

    pub async fn click(&self, selector: &str) {
        self.act(selector, "click", json!({})).await;
    }

    /// Clicks a button that asks first, and agrees.
    pub async fn confirm(&self, selector: &str) {
        self.click(selector).await;
        self.post("/alert/accept", json!({})).await;
    }

    pub async fn fill(&self, selector: &str, text: &str) {
        self.act(selector, "clear", json!({})).await;
        self.act(selector, "value", json!({ "text": text })).await;
    }

    /// Types on whatever has the focus. `\n` is Enter, and `\t` is Tab.
    pub async fn press(&self, keys: &str) {
        let keys = keys.replace('\n', "\u{e007}").replace('\t', "\u{e004}");
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        self.post(
            "/actions",
            json!({ "actions": [{ "type": "key", "id": "keys", "actions": Vec::from_iter(strokes) }] }),
        )
        .await;
    }

    /// Errors of scripts, refusals by the content security policy, and failed requests, since the last call.
    pub async fn complaints(&self) -> Vec<Value> {
        serde_json::from_value(self.post("/se/log", json!({ "type": "browser" })).await).unwrap()
    }

    /// Saves one if `TICKWHEEL_SCREENSHOTS` names a folder.
    pub async fn screenshot(&self, name: &str) {
        if let Some(dir) = std::env::var_os("TICKWHEEL_SCREENSHOTS") {
            let png = self.send(Method::GET, "/screenshot", Value::Null).await.unwrap();
            fs::write(
                Path::new(&dir).join(format!("{name}.png")),
                BASE64.decode(png.as_str().unwrap().as_bytes()).unwrap(),
            )
            .unwrap();
        }
    }
}
