//! The admin's endpoints that users call from code.

use url::form_urlencoded::Serializer;

use super::{Gateway, scripted_executor};
use crate::support::*;

#[tokio::test]
async fn jobs_are_added_listed_started_stopped_triggered_and_removed_with_the_callers_rights() {
    let (cluster, executor) = (Cluster::start().await, scripted_executor().await);
    let scheduler = cluster.scheduler(&[]).await;
    let gateway = Gateway::start(&cluster, &scheduler, &["--zone", "Asia/Shanghai", "--group-id", "shop=3"]).await;
    gateway.register("shop", &executor.url).await;
    let post = async |cookie: &str, path: &str, fields: &[(&str, &str)]| {
        let request = gateway.http.post(format!("{}/xxl-job-admin/{path}", gateway.url)).header("cookie", cookie);
        request.body(Serializer::new(String::new()).extend_pairs(fields).finish()).send().await.unwrap()
    };
    let call = async |cookie: &str, path: &str, fields: &[(&str, &str)]| {
        post(cookie, path, fields).await.json::<Value>().await.unwrap()
    };
    let sign_in = async |role: &str, path: &str, which: usize| {
        scheduler
            .call::<Value>(Method::PUT, &format!("users/{role}"), json!({ "role": role, "password": "0123456789" }))
            .await;
        let answer = post("", path, &[("userName", role), ("password", "0123456789")]).await;
        answer
            .headers()
            .get_all("set-cookie")
            .iter()
            .nth(which)
            .unwrap()
            .to_str()
            .unwrap()
            .split(';')
            .next()
            .unwrap()
            .to_owned()
    };
    let (editor, operator) = (sign_in("editor", "login", 0).await, sign_in("operator", "auth/doLogin", 1).await);
    assert!(editor.starts_with("XXL_JOB_LOGIN_IDENTITY=") && operator.starts_with("xxl_job_login_token="));
    assert_eq!(call("", "login", &[("userName", "admin"), ("password", "123456")]).await["code"], 500);

    let job = [
        ("jobGroup", "3"),
        ("jobDesc", "日报"),
        ("author", "ops"),
        ("scheduleType", "CRON"),
        ("scheduleConf", "0 0 2 1 6 ?"),
        ("glueType", "BEAN"),
        ("executorHandler", "report"),
        ("executorParam", "stored"),
        ("executorRouteStrategy", "ROUND"),
        ("executorBlockStrategy", "SERIAL_EXECUTION"),
    ];
    assert_has(call("", "jobinfo/add", &job).await["msg"].as_str().unwrap(), "sign in");
    assert_has(call(&operator, "jobinfo/add", &job).await["msg"].as_str().unwrap(), "role editor");
    assert_eq!(gateway.call("api/addJob", json!({ "jobGroup": 3, "executorHandler": "report" })).await, 500);
    let id = call(&editor, "jobinfo/add", &job).await["content"].as_str().unwrap().to_owned();
    let (name, this) = (format!("xxl-{id}-report"), [("id", id.as_str())]);
    assert!(scheduler.job(&name).await.stopped);
    assert_eq!(call(&operator, "jobinfo/trigger", &[this[0], ("executorParam", "")]).await["code"], 200);
    assert_eq!(executor.hears("/run", "report").await.json()["executorParams"], "");
    assert_eq!(call(&operator, "jobinfo/start", &[("ids[]", &id)]).await["code"], 200);
    assert_eq!(
        call(&editor, "jobinfo/update", &[&job[..], &this, &[("executorTimeout", "30")]].concat()).await["code"],
        200
    );
    let view = scheduler.job(&name).await;
    assert_eq!(
        (view.definition.timeout, &view.next_at.unwrap().to_string()[5..16]),
        (Some(Span(30_000)), "05-31T18:00")
    );

    let listed = call(&operator, "jobinfo/pageList", &[("jobGroup", "3"), ("triggerStatus", "1"), ("start", "0")])
        .await["data"][0]
        .take();
    assert_eq!(
        (listed["id"].to_string(), &listed["jobDesc"], &listed["executorRouteStrategy"]),
        (id.clone(), &json!("日报"), &json!("ROUND"))
    );
    assert_eq!(call(&operator, "jobinfo/stop", &this).await["code"], 200);
    assert_eq!(
        call(&operator, "jobinfo/pageList", &[("triggerStatus", "1"), ("offset", "0")]).await["data"]["total"],
        0
    );
    assert_eq!(call(&operator, "jobgroup/pageList", &[("appname", "shop")]).await["data"][0]["id"], 3);
    assert_has(call(&operator, "jobinfo/nextTriggerTime", &job).await["data"][4].as_str().unwrap(), "-06-01 02:00:00");
    assert_has(cluster.cli(&scheduler, &["audit", "--by", "operator"]).await.success(), "gateway");

    let token = scheduler.as_token("service", "editor", &["shop"]).await.token;
    for _unknown_by_then in 0..2 {
        let request =
            gateway.http.post(format!("{}/api/removeJob", gateway.url)).header("XXL-JOB-ACCESS-TOKEN", &token);
        let answer = request.json(&json!({ "id": id.parse::<i64>().unwrap() })).send().await.unwrap();
        assert_eq!(
            (answer.json::<Value>().await.unwrap()["code"].take(), scheduler.status().await.jobs),
            (json!(200), 0)
        );
    }
}
